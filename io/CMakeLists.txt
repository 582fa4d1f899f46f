file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/parquet/main\\.cpp$")
lockstep_library(lockstep_io
  SOURCES ${sources}
  PUBLIC lockstep_core nlohmann_json::nlohmann_json
  PRIVATE Boost::iostreams fmt::fmt lockstep_hdf5 lockstep_protozero PkgConfig::oniguruma
          PkgConfig::sentencepiece PkgConfig::utf8proc PkgConfig::xxhash PkgConfig::zip PkgConfig::zlib
          PkgConfig::yaml PkgConfig::zstd Threads::Threads)

# The C library has iconv. But conda and Spack bring GNU libiconv, whose header then comes first,
# possibly only through another library's include folder, where FindIconv does not look.
find_library(ICONV_LIBRARY iconv)
if(ICONV_LIBRARY)
  target_link_libraries(lockstep_io PRIVATE ${ICONV_LIBRARY})
endif()

lockstep_unoptimised_for_checks(lockstep_io)

include(CheckCXXSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::xxhash)
check_cxx_symbol_exists(XXH3_64bits_withSeed_dispatch xxh_x86dispatch.h LOCKSTEP_XXHASH_DISPATCHES)
if(LOCKSTEP_XXHASH_DISPATCHES)
  target_compile_definitions(lockstep_io PRIVATE LOCKSTEP_XXHASH_DISPATCHES)
endif()

if(TARGET lockstep_arrow)
  add_executable(lockstep-parquet parquet/main.cpp)
  lockstep_settings(lockstep-parquet)
  target_link_libraries(lockstep-parquet PRIVATE lockstep_arrow nlohmann_json::nlohmann_json)
endif()
