add_executable(integer_sums integer_sums.cpp)
lockstep_settings(integer_sums)
target_link_libraries(integer_sums PRIVATE lockstep_model lockstep_io fmt::fmt)
set_target_properties(integer_sums PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
