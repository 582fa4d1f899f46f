file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
lockstep_library(lockstep_app
  SOURCES ${sources}
  PUBLIC lockstep_parallel lockstep_io fmt::fmt
  PRIVATE Boost::program_options PkgConfig::yaml)

# Nothing here runs once per token or weight, and full optimisation would double the compile time.
target_compile_options(lockstep_app PRIVATE $<$<CONFIG:Release>:-O1>)

add_executable(lockstep main.cpp)
lockstep_settings(lockstep)
# Not a definition: the compiler launcher of a CUDA Kokkos drops quotes from command lines.
file(CONFIGURE OUTPUT version.hpp CONTENT "#define LOCKSTEP_VERSION \"${PROJECT_VERSION}\"\n")
target_include_directories(lockstep_app PUBLIC ${PROJECT_BINARY_DIR})
target_link_libraries(lockstep PRIVATE lockstep_app)
if(TARGET lockstep-parquet)
  add_dependencies(lockstep lockstep-parquet)
endif()
