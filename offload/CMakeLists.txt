lockstep_library(lockstep_offload
  SOURCES activity.cpp arena.cpp channel.cpp disk_file.cpp disk_queue.cpp mover.cpp
          stream.cpp timeline.cpp window.cpp
  PUBLIC lockstep_core Threads::Threads
  PRIVATE PkgConfig::uring PkgConfig::xxhash fmt::fmt)
