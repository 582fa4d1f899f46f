# A project of its own, since libFuzzer needs clang: run.sh builds it. Each NAME_fuzz.cpp is a
# program, whose "// Sources:" lines hold patterns for the project's files that it needs
# besides those for files, text and JSON.
cmake_minimum_required(VERSION 3.20)
project(LockstepFuzz LANGUAGES C CXX)
set(CMAKE_CXX_STANDARD 20)
get_filename_component(root ${PROJECT_SOURCE_DIR}/../.. ABSOLUTE)

find_package(PkgConfig REQUIRED)
pkg_check_modules(libraries REQUIRED IMPORTED_TARGET
  fmt hdf5 libutf8proc libxxhash libzstd ompi-c oniguruma sentencepiece yaml-cpp zlib)
link_libraries(PkgConfig::libraries)
include_directories(${root})
add_compile_definitions(OMPI_SKIP_MPICXX _GLIBCXX_ASSERTIONS)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined
  -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)

file(GLOB programs CONFIGURE_DEPENDS *_fuzz.cpp)
foreach(program ${programs})
  get_filename_component(name ${program} NAME_WE)
  add_executable(${name} ${program})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${program})
  file(STRINGS ${program} lines REGEX "^// Sources: ")
  string(REGEX MATCHALL "[^ ;]+\\.cpp" patterns "${lines}")
  list(APPEND patterns io/file.cpp io/json.cpp io/text.cpp io/*_stream.cpp)
  list(TRANSFORM patterns PREPEND ${root}/)
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${root} ${patterns})
  foreach(source ${sources})
    string(MAKE_C_IDENTIFIER ${source} object)
    if(NOT TARGET ${object})
      add_library(${object} OBJECT ${root}/${source})
    endif()
    target_link_libraries(${name} PRIVATE ${object})
  endforeach()
endforeach()
