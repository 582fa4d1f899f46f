# The compiler settings that every target shares.

if(CMAKE_CXX_FLAGS MATCHES "-Ofast|-ffast-math|-funsafe-math-optimizations|-fassociative-math")
  message(FATAL_ERROR "Fast-math flags let the compiler reorder sums, which breaks equal bits; "
    "remove them from CMAKE_CXX_FLAGS ('${CMAKE_CXX_FLAGS}')")
endif()

if(LOCKSTEP_SANITIZE)
  add_compile_options(-fsanitize=${LOCKSTEP_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${LOCKSTEP_SANITIZE})
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
endif()

# For large libraries in which the small runs of tests spend little time.
function(lockstep_unoptimised_for_checks target)
  if(LOCKSTEP_DEV OR (LOCKSTEP_SANITIZE AND NOT LOCKSTEP_SANITIZE MATCHES fuzzer))
    target_compile_options(${target} PRIVATE -O0)
  endif()
endfunction()

function(lockstep_settings target)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  # A fused multiply-add that the compiler chooses could differ between a loop's body and its tail.
  target_compile_options(${target} PRIVATE -ffp-contract=off -Wall -Wextra -Wshadow
    $<$<BOOL:${LOCKSTEP_WERROR}>:-Werror>)
endfunction()

# lockstep_library(NAME [KOKKOS] SOURCES ... [PUBLIC ...] [PRIVATE ...])
# Only KOKKOS targets see Kokkos, so only they go through nvcc. With Kokkos 3 they are C++17.
function(lockstep_library target)
  cmake_parse_arguments(ARG "KOKKOS" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(${target} STATIC ${ARG_SOURCES})
  lockstep_settings(${target})
  target_link_libraries(${target} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  # With CMAKE_UNITY_BUILD a library is one file, whose name has clang's analyser look inside it.
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  foreach(source ${ARG_SOURCES})
    set(part "")
    if(LOCKSTEP_DEV)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(GET folder FILENAME part)
    endif()
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP UnifiedSource${part})
  endforeach()
  if(ARG_KOKKOS)
    target_link_libraries(${target} PRIVATE Kokkos::kokkos)
    if(LOCKSTEP_DEVICE STREQUAL "cuda")
      # Behind a launcher such as ccache, Kokkos would not put nvcc in the compiler's place.
      set_target_properties(${target} PROPERTIES CXX_COMPILER_LAUNCHER "")
    endif()
    if(Kokkos_VERSION VERSION_LESS 4)
      set_target_properties(${target} PROPERTIES CXX_STANDARD 17)
    endif()
  endif()
endfunction()
