lockstep_library(lockstep_io
  SOURCES data_order.cpp dataset.cpp file.cpp host.cpp json.cpp model_folder.cpp record_reader.cpp
          run_folder.cpp safetensors.cpp text.cpp text_encoder.cpp
          jinja/builtins.cpp jinja/lexer.cpp jinja/parser.cpp jinja/template.cpp jinja/value.cpp
          tokenizer/bpe.cpp tokenizer/regex.cpp tokenizer/tokenizer.cpp tokenizer/tokenizer_files.cpp
  PUBLIC lockstep_core nlohmann_json::nlohmann_json
  PRIVATE fmt::fmt PkgConfig::oniguruma PkgConfig::utf8proc PkgConfig::xxhash)
