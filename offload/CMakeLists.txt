lockstep_library(lockstep_offload SOURCES arena.cpp stream.cpp PUBLIC lockstep_core Threads::Threads)
