add_executable(integer_sums integer_sums.cpp)
lockstep_settings(integer_sums)
target_link_libraries(integer_sums PRIVATE lockstep_parallel lockstep_io fmt::fmt)
set_target_properties(integer_sums PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

if(LOCKSTEP_DEVICE STREQUAL "cuda")
  add_executable(attention_rates attention_rates.cpp)
  lockstep_settings(attention_rates)
  target_link_libraries(attention_rates PRIVATE lockstep_kernels lockstep_gpu_kernels fmt::fmt)
  set_target_properties(attention_rates PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()

add_subdirectory(profile)
