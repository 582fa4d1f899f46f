lockstep_library(lockstep_parallel
  SOURCES activation_store.cpp affinity.cpp collectives.cpp communicator.cpp engine.cpp
          gradient_store.cpp mailbox.cpp optimizer.cpp planner.cpp rank_context.cpp shard_map.cpp
          state_transfer.cpp watchdog.cpp weight_store.cpp
  PUBLIC lockstep_model lockstep_offload
  PRIVATE MPI::MPI_CXX OpenMP::OpenMP_CXX fmt::fmt)
