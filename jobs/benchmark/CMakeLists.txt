add_executable(host_adamw host_adamw.cpp)
lockstep_settings(host_adamw)
target_link_libraries(host_adamw PRIVATE lockstep_parallel lockstep_io fmt::fmt)
set_target_properties(host_adamw PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(encode_text encode_text.cpp)
lockstep_settings(encode_text)
target_link_libraries(encode_text PRIVATE lockstep_io)
set_target_properties(encode_text PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
