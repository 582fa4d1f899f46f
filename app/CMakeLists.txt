file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
lockstep_library(lockstep_app
  SOURCES ${sources}
  PUBLIC lockstep_parallel lockstep_io fmt::fmt
  PRIVATE Boost::program_options PkgConfig::curl PkgConfig::yaml)

# Nothing here runs once per token or weight, and full optimisation would double the compile time.
target_compile_options(lockstep_app PRIVATE $<$<CONFIG:Release>:-O1>)
lockstep_unoptimised_for_checks(lockstep_app)

# The report's page, with its style and scripts in their places, becomes one string.
foreach(part page.css elements.js chart.js costs.js tables.js page.js page.html)
  file(READ report/${part} ${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/${part})
endforeach()
string(CONFIGURE "${page.html}" page @ONLY)
file(CONFIGURE OUTPUT report_page.hpp @ONLY CONTENT [[#pragma once
#include <string_view>
inline constexpr std::string_view report_page = R"page(@page@)page";
]])

add_executable(lockstep main.cpp)
lockstep_settings(lockstep)
# Not a definition: the compiler launcher of a CUDA Kokkos drops quotes from command lines.
file(CONFIGURE OUTPUT version.hpp CONTENT "#define LOCKSTEP_VERSION \"${PROJECT_VERSION}\"\n")
target_include_directories(lockstep_app PUBLIC ${PROJECT_BINARY_DIR})
target_link_libraries(lockstep PRIVATE lockstep_app)
if(TARGET lockstep-parquet)
  add_dependencies(lockstep lockstep-parquet)
endif()
