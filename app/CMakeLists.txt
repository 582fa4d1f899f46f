lockstep_library(lockstep_app
  SOURCES binding.cpp checkpoint_commands.cpp demand.cpp duration.cpp eval.cpp identity.cpp
          inputs.cpp job.cpp launch.cpp layout.cpp option_table.cpp options.cpp plan.cpp
          recipe.cpp resume.cpp run.cpp run_options.cpp run_plan.cpp saver.cpp site.cpp stop.cpp
          train.cpp
  PUBLIC lockstep_parallel lockstep_io fmt::fmt
  PRIVATE Boost::program_options PkgConfig::yaml)

add_executable(lockstep main.cpp)
lockstep_settings(lockstep)
# Not a definition: the compiler launcher of a CUDA Kokkos drops quotes from command lines.
file(CONFIGURE OUTPUT version.hpp CONTENT "#define LOCKSTEP_VERSION \"${PROJECT_VERSION}\"\n")
target_include_directories(lockstep_app PUBLIC ${PROJECT_BINARY_DIR})
target_link_libraries(lockstep PRIVATE lockstep_app)
