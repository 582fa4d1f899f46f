function(lockstep_vectorised target)
  target_link_libraries(${target} PRIVATE PkgConfig::highway)
  # Neither flag changes a result; they let loops with square roots and rounding be vectorised.
  target_compile_options(${target} PRIVATE -fno-math-errno -fno-trapping-math)
endfunction()

lockstep_library(lockstep_host_kernels
  SOURCES back_end.cpp host/optimizer.cpp host/peak.cpp host/softmax.cpp PRIVATE PkgConfig::xxhash)
lockstep_vectorised(lockstep_host_kernels)
# Highway has a file include itself.
set_target_properties(lockstep_host_kernels PROPERTIES UNITY_BUILD OFF)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  # They use Neon, like the CPU kernels whose peak they measure. The bits are added, since the
  # compiler launcher of a CUDA Kokkos would take a | for a pipe.
  target_compile_definitions(lockstep_host_kernels PRIVATE
    HWY_DISABLED_TARGETS=HWY_SVE+HWY_SVE2+HWY_SVE_256+HWY_SVE2_128)
endif()

lockstep_library(lockstep_kernels KOKKOS
  SOURCES portable/portable.cpp portable/linear.cpp portable/rowwise.cpp portable/attention.cpp
          portable/elementwise.cpp portable/optimizer.cpp portable/inspection.cpp
          portable/fused_products.cpp portable/recurrence.cpp portable/routing.cpp
  PUBLIC lockstep_core lockstep_host_kernels)

# A CPU build compiles these only for its tests.
lockstep_library(lockstep_gpu_kernels KOKKOS
  SOURCES gpu/activations.cpp gpu/attention.cpp gpu/attention_calls.cpp gpu/cached_attention.cpp
          gpu/convolution.cpp gpu/delta_gradients.cpp gpu/delta_links.cpp gpu/delta_scans.cpp
          gpu/elementwise.cpp gpu/flash_backward.cpp gpu/flash_forward.cpp gpu/loss.cpp gpu/norm.cpp
          gpu/gates.cpp gpu/optimizer.cpp gpu/recurrence.cpp gpu/routing.cpp gpu/terms.cpp
          gpu/tiled_attention.cpp
  PUBLIC lockstep_core)
set_target_properties(lockstep_gpu_kernels PROPERTIES EXCLUDE_FROM_ALL ON)

if(LOCKSTEP_DEVICE STREQUAL "cuda")
  lockstep_library(lockstep_cuda_kernels
    SOURCES cuda/cublas.cpp cuda/cuda.cpp cuda/cudnn.cpp
    PRIVATE lockstep_kernels lockstep_gpu_kernels lockstep_nvidia_headers lockstep_cudnn
            CUDA::cublasLt fmt::fmt)
  target_link_libraries(lockstep_kernels PRIVATE lockstep_cuda_kernels)
  target_link_libraries(lockstep_gpu_kernels PRIVATE lockstep_cuda_kernels)
  if(LOCKSTEP_CUDA_ARCHITECTURE EQUAL 90)
    add_subdirectory(hopper)
    target_link_libraries(lockstep_gpu_kernels PRIVATE lockstep_hopper_kernels)
    target_link_libraries(lockstep_cuda_kernels PRIVATE lockstep_hopper_kernels)
  endif()
  # The front end is slow to optimise, and does little once a graph is built.
  set_source_files_properties(cuda/cudnn.cpp PROPERTIES COMPILE_OPTIONS -O0)
  # Host and device must round AdamW alike.
  set_source_files_properties(portable/optimizer.cpp gpu/optimizer.cpp
    PROPERTIES COMPILE_OPTIONS --fmad=false)
  # The tests read the PTX that this leaves behind, file by file.
  set_target_properties(lockstep_gpu_kernels PROPERTIES UNITY_BUILD OFF)
  set(LOCKSTEP_PTX_FOLDER ${PROJECT_BINARY_DIR}/ptx CACHE INTERNAL "")
  file(MAKE_DIRECTORY ${LOCKSTEP_PTX_FOLDER})
  target_compile_options(lockstep_gpu_kernels PRIVATE --keep --keep-dir=${LOCKSTEP_PTX_FOLDER})
else()
  target_sources(lockstep_kernels PRIVATE
    cpu/cpu.cpp cpu/linear.cpp cpu/elementwise.cpp cpu/rowwise.cpp cpu/attention.cpp
    cpu/cached_attention.cpp cpu/convolution.cpp cpu/delta_rule.cpp cpu/onednn.cpp
    cpu/divergence.cpp cpu/nf4.cpp cpu/optimizer.cpp cpu/routing.cpp)
  target_link_libraries(lockstep_kernels PRIVATE lockstep_onednn OpenMP::OpenMP_CXX)
  lockstep_vectorised(lockstep_kernels)
  if(LOCKSTEP_SANITIZE MATCHES address)
    # With these checks in them, optimising the kernels would take minutes.
    target_compile_options(lockstep_kernels PRIVATE -O0)
  endif()
  # The kernels keep vectors in arrays, so their size must be known when they are compiled.
  target_compile_definitions(lockstep_kernels PRIVATE
    "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
endif()
