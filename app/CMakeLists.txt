lockstep_library(lockstep_app
  SOURCES eval.cpp inputs.cpp job.cpp layout.cpp option_table.cpp options.cpp recipe.cpp train.cpp
  PUBLIC lockstep_parallel lockstep_io fmt::fmt
  PRIVATE Boost::program_options PkgConfig::yaml)

add_executable(lockstep main.cpp)
lockstep_settings(lockstep)
target_compile_definitions(lockstep PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
target_link_libraries(lockstep PRIVATE lockstep_app)
