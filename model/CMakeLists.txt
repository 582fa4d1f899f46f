add_subdirectory(core)
add_subdirectory(kernels)

file(GLOB sources CONFIGURE_DEPENDS
  *.cpp architecture/*.cpp config/*.cpp families/*.cpp objectives/*.cpp parts/*.cpp units/*.cpp)
lockstep_library(lockstep_model
  SOURCES ${sources}
  PUBLIC lockstep_kernels nlohmann_json::nlohmann_json
  PRIVATE fmt::fmt)
lockstep_unoptimised_for_checks(lockstep_model)
