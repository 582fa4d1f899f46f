# Kokkos compiles for sm_90, and these instructions need sm_90a, so nvcc is called directly.
set(strict "")
if(LOCKSTEP_WERROR)
  set(strict --Werror=all-warnings)
endif()
add_custom_command(OUTPUT kernels.o
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -ccbin ${CMAKE_CXX_COMPILER} -std=c++17 -O3 ${strict}
          --generate-code=arch=compute_90a,code=sm_90a --ptxas-options=--warn-on-spills
          --compiler-options=-fPIC -I${PROJECT_SOURCE_DIR}
          -c ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu -o kernels.o
  DEPENDS kernels.cu call.hpp instructions.cuh pipeline.cuh warp_group.cuh
  VERBATIM)

lockstep_library(lockstep_hopper_kernels SOURCES attention.cpp
  PRIVATE lockstep_core lockstep_nvidia_headers CUDA::cudart fmt::fmt)
target_sources(lockstep_hopper_kernels PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/kernels.o)
target_compile_definitions(lockstep_hopper_kernels INTERFACE LOCKSTEP_HOPPER_KERNELS)
