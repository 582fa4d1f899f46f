cmake_minimum_required(VERSION 3.20)
project(Lockstep VERSION 0.2.0 LANGUAGES C CXX)

option(LOCKSTEP_TESTS "Build the tests" ON)
option(LOCKSTEP_WERROR "Treat compiler warnings as errors" OFF)
option(CMAKE_UNITY_BUILD "Join source files: faster from scratch, slower after one edit" ON)
set(LOCKSTEP_SANITIZE "" CACHE STRING "What to pass to -fsanitize, such as thread or address")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(modules/Dependencies.cmake)
include(modules/Targets.cmake)
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  # Keeps fmt::format in fmt/core.h, which in older versions is the lighter header to compile.
  add_compile_definitions(FMT_DEPRECATED_HEAVY_CORE)
endif()

add_subdirectory(model)
add_subdirectory(offload)
add_subdirectory(parallel)
add_subdirectory(io)
add_subdirectory(app)
add_subdirectory(jobs/benchmark)
add_subdirectory(jobs/gpu-check)

include(modules/Install.cmake)
include(modules/Package.cmake)

if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
