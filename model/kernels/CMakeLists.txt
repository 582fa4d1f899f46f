function(lockstep_vectorised target)
  target_link_libraries(${target} PRIVATE PkgConfig::highway)
  # Neither flag changes a result; they let loops with square roots and rounding be vectorised.
  target_compile_options(${target} PRIVATE -fno-math-errno -fno-trapping-math)
endfunction()

lockstep_library(lockstep_host_kernels SOURCES host/optimizer.cpp PRIVATE PkgConfig::xxhash)
lockstep_vectorised(lockstep_host_kernels)

lockstep_library(lockstep_kernels KOKKOS
  SOURCES portable/portable.cpp portable/linear.cpp portable/rowwise.cpp portable/attention.cpp
          portable/optimizer.cpp
  PUBLIC lockstep_core lockstep_host_kernels)

if(LOCKSTEP_DEVICE STREQUAL "cuda")
  target_sources(lockstep_kernels PRIVATE untuned.cpp)
  # Host and device must round AdamW alike.
  set_source_files_properties(portable/optimizer.cpp PROPERTIES COMPILE_OPTIONS "--fmad=false")
else()
  target_sources(lockstep_kernels PRIVATE
    cpu/cpu.cpp cpu/linear.cpp cpu/rowwise.cpp cpu/attention.cpp cpu/optimizer.cpp)
  target_link_libraries(lockstep_kernels PRIVATE lockstep_onednn OpenMP::OpenMP_CXX)
  lockstep_vectorised(lockstep_kernels)
  target_compile_definitions(lockstep_kernels PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4)")
endif()
