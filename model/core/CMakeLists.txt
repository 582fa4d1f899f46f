lockstep_library(lockstep_core KOKKOS
  SOURCES device.cpp gpus.cpp kokkos.cpp nf4.cpp processors.cpp team.cpp tensor_spec.cpp
  PUBLIC Threads::Threads
  PRIVATE OpenMP::OpenMP_CXX PkgConfig::xxhash)
# The simulated GPU of the tests takes the place of this file, so it is an object of its own.
set_source_files_properties(device.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(LOCKSTEP_DEVICE STREQUAL "cuda")
  lockstep_library(lockstep_cuda_runtime
    SOURCES cuda/device_link.cpp cuda/gpus.cpp
    PRIVATE lockstep_core lockstep_nvidia_headers CUDA::cudart fmt::fmt)
  target_compile_definitions(lockstep_cuda_runtime PRIVATE
    LOCKSTEP_CUDA_ARCHITECTURE=${LOCKSTEP_CUDA_ARCHITECTURE})
  target_link_libraries(lockstep_core PRIVATE lockstep_cuda_runtime)
else()
  target_sources(lockstep_core PRIVATE device_link_cpu.cpp)
endif()
