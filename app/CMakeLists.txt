lockstep_library(lockstep_app
  SOURCES demand.cpp eval.cpp inputs.cpp job.cpp layout.cpp option_table.cpp options.cpp plan.cpp
          recipe.cpp run_plan.cpp site.cpp train.cpp
  PUBLIC lockstep_parallel lockstep_io fmt::fmt
  PRIVATE Boost::program_options PkgConfig::yaml)

add_executable(lockstep main.cpp)
lockstep_settings(lockstep)
# Not a definition: the compiler launcher of a CUDA Kokkos drops quotes from command lines.
file(CONFIGURE OUTPUT version.hpp CONTENT "#define LOCKSTEP_VERSION \"${PROJECT_VERSION}\"\n")
target_include_directories(lockstep PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(lockstep PRIVATE lockstep_app)
