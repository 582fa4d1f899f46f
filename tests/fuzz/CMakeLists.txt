# All fuzz targets are one program. With clang and `-fsanitize=fuzzer-no-link` it is a libFuzzer
# program, which run.sh builds. Otherwise it only tries the files that it is given.
file(GLOB sources CONFIGURE_DEPENDS *_fuzz.cpp)
add_executable(fuzzer EXCLUDE_FROM_ALL targets.cpp ${sources})
target_link_libraries(fuzzer PRIVATE lockstep_app PkgConfig::yaml)
lockstep_settings(fuzzer)
lockstep_unoptimised_for_checks(fuzzer)
set_target_properties(fuzzer PROPERTIES UNITY_BUILD_BATCH_SIZE 0
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
if(LOCKSTEP_SANITIZE MATCHES fuzzer)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
else()
  target_sources(fuzzer PRIVATE try_files.cpp)
endif()
