lockstep_library(lockstep_core KOKKOS
  SOURCES device.cpp gpus.cpp kokkos.cpp tensor_spec.cpp
  PRIVATE OpenMP::OpenMP_CXX PkgConfig::xxhash)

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
