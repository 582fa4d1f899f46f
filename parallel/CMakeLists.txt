lockstep_library(lockstep_parallel
  SOURCES activation_store.cpp affinity.cpp collectives.cpp communicator.cpp cost_model.cpp
          engine.cpp generator.cpp gpu_assignment.cpp gradient_store.cpp launch_task.cpp launcher.cpp
          lifeline.cpp mailbox.cpp optimizer.cpp peak_rate.cpp planner.cpp probe.cpp rank_context.cpp
          rate_meter.cpp shard_map.cpp staged_collectives.cpp state_transfer.cpp watchdog.cpp
          weight_store.cpp
  PUBLIC lockstep_model lockstep_offload
  PRIVATE MPI::MPI_CXX OpenMP::OpenMP_CXX fmt::fmt ${CMAKE_DL_LIBS})

if(LOCKSTEP_DEVICE STREQUAL "cuda")
  lockstep_library(lockstep_nccl
    SOURCES collectives_cuda.cpp
    PRIVATE lockstep_parallel lockstep_nvidia_headers ${NCCL_LIBRARY} CUDA::cudart fmt::fmt)
  target_link_libraries(lockstep_parallel PRIVATE lockstep_nccl)
else()
  target_sources(lockstep_parallel PRIVATE collectives_cpu.cpp)
endif()
