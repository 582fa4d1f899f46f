# The entries of `Kernels` are read from its header, so that a new one cannot be left out.
set(header ${PROJECT_SOURCE_DIR}/model/kernels/kernels.hpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(READ ${header} text)
string(REGEX MATCHALL "\n  void \\(\\*[a-z0-9_]+\\)" entries "${text}")
list(TRANSFORM entries REPLACE ".*\\*(.*)\\)" "Timed<&Kernels::\\1>::install(kernels, \"\\1\")")
list(JOIN entries ";\n" entries)
file(CONFIGURE OUTPUT timed_entries.hpp CONTENT "${entries};\n")

add_executable(kernel_profile $<TARGET_OBJECTS:lockstep> kernel_profile.cpp table.cpp
  stopwatch_${LOCKSTEP_DEVICE}.cpp)
lockstep_settings(kernel_profile)
target_include_directories(kernel_profile PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(kernel_profile PRIVATE lockstep_app)
if(LOCKSTEP_DEVICE STREQUAL "cuda")
  target_link_libraries(kernel_profile PRIVATE lockstep_nvidia_headers)
endif()
target_link_options(kernel_profile PRIVATE
  LINKER:--wrap=_ZN8lockstep13tuned_kernelsEv LINKER:--wrap=_ZN8lockstep11push_regionEPKc)
set_target_properties(kernel_profile PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/jobs/gpu-check)
