file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/collectives_(cpu|cuda)\\.cpp$")
lockstep_library(lockstep_parallel
  SOURCES ${sources}
  PUBLIC lockstep_model lockstep_offload
  PRIVATE MPI::MPI_CXX OpenMP::OpenMP_CXX fmt::fmt ${CMAKE_DL_LIBS})
lockstep_unoptimised_for_checks(lockstep_parallel)

if(LOCKSTEP_DEVICE STREQUAL "cuda")
  lockstep_library(lockstep_nccl
    SOURCES comm/collectives_cuda.cpp
    PRIVATE lockstep_parallel lockstep_nvidia_headers ${NCCL_LIBRARY} CUDA::cudart fmt::fmt)
  target_link_libraries(lockstep_parallel PRIVATE lockstep_nccl)
else()
  target_sources(lockstep_parallel PRIVATE comm/collectives_cpu.cpp)
endif()
