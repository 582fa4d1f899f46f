# Kokkos compiles for sm_90, and these instructions need sm_90a, so nvcc is called directly.
set(strict "")
if(LOCKSTEP_WERROR)
  set(strict --Werror=all-warnings)
endif()
lockstep_library(lockstep_hopper_kernels SOURCES attention.cpp launching.cpp products.cpp
  PRIVATE lockstep_core lockstep_cuda_kernels lockstep_nvidia_headers CUDA::cudart fmt::fmt)
file(GLOB headers CONFIGURE_DEPENDS *.cuh *_call.hpp panel.hpp)
foreach(name attention products)
  add_custom_command(OUTPUT ${name}.cu.o
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -ccbin ${CMAKE_CXX_COMPILER} -std=c++17 -O3 ${strict}
            --generate-code=arch=compute_90a,code=sm_90a --ptxas-options=--warn-on-spills
            --compiler-options=-fPIC -I${PROJECT_SOURCE_DIR}
            -c ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu -o ${name}.cu.o
    DEPENDS ${name}.cu ${headers}
    VERBATIM)
  target_sources(lockstep_hopper_kernels PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.cu.o)
endforeach()
target_compile_definitions(lockstep_hopper_kernels INTERFACE LOCKSTEP_HOPPER_KERNELS)
