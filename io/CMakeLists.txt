lockstep_library(lockstep_io
  SOURCES data_order.cpp dataset.cpp file.cpp folder_lock.cpp host.cpp json.cpp model_folder.cpp
          numa.cpp record_reader.cpp run_folder.cpp safetensors.cpp text.cpp text_encoder.cpp
          checkpoint/checkpoints.cpp checkpoint/hdf5.cpp checkpoint/manifest.cpp
          checkpoint/reader.cpp checkpoint/shard_header.cpp checkpoint/shard_writer.cpp
          jinja/builtins.cpp jinja/lexer.cpp jinja/parser.cpp jinja/template.cpp jinja/value.cpp
          tokenizer/bpe.cpp tokenizer/regex.cpp tokenizer/tokenizer.cpp tokenizer/tokenizer_files.cpp
  PUBLIC lockstep_core nlohmann_json::nlohmann_json
  PRIVATE fmt::fmt lockstep_hdf5 PkgConfig::oniguruma PkgConfig::utf8proc PkgConfig::xxhash
          Threads::Threads)

include(CheckCXXSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::xxhash)
check_cxx_symbol_exists(XXH3_64bits_withSeed_dispatch xxh_x86dispatch.h LOCKSTEP_XXHASH_DISPATCHES)
if(LOCKSTEP_XXHASH_DISPATCHES)
  target_compile_definitions(lockstep_io PRIVATE LOCKSTEP_XXHASH_DISPATCHES)
endif()
