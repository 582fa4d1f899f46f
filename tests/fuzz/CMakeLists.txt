# A project of its own, since libFuzzer needs clang: run.sh builds it. Each NAME_fuzz.cpp is a
# program, whose "// Sources:" lines hold patterns for the project's files that it needs
# besides those for files, text and JSON. The files of one pattern are compiled as one.
cmake_minimum_required(VERSION 3.20)
project(LockstepFuzz LANGUAGES C CXX)
set(CMAKE_CXX_STANDARD 20)
get_filename_component(root ${PROJECT_SOURCE_DIR}/../.. ABSOLUTE)

find_package(PkgConfig REQUIRED)
pkg_check_modules(libraries REQUIRED IMPORTED_TARGET
  fmt hdf5 libutf8proc libxxhash libzstd ompi-c oniguruma sentencepiece yaml-cpp zlib)
find_package(Boost REQUIRED COMPONENTS program_options)
link_libraries(PkgConfig::libraries Boost::program_options)
include_directories(${root})
add_compile_definitions(OMPI_SKIP_MPICXX _GLIBCXX_ASSERTIONS)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined
  -fno-sanitize-recover=all)
# A program lacks the code that its parsers never reach, such as the kernels.
add_link_options(-fsanitize=fuzzer,address,undefined -no-pie
  LINKER:--unresolved-symbols=ignore-in-object-files)

file(GLOB programs CONFIGURE_DEPENDS *_fuzz.cpp)
foreach(program ${programs})
  get_filename_component(name ${program} NAME_WE)
  add_executable(${name} ${program})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${program})
  file(STRINGS ${program} lines REGEX "^// Sources: ")
  string(REGEX MATCHALL "[^ ;]+\\.cpp" patterns "${lines}")
  foreach(pattern ${patterns} io/system/file.cpp io/text/json.cpp io/text/text.cpp io/*_stream.cpp)
    string(MAKE_C_IDENTIFIER ${pattern} objects)
    if(NOT TARGET ${objects})
      file(GLOB sources CONFIGURE_DEPENDS ${root}/${pattern})
      add_library(${objects} OBJECT ${sources})
      set_target_properties(${objects} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    endif()
    target_link_libraries(${name} PRIVATE ${objects})
  endforeach()
endforeach()
