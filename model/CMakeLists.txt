add_subdirectory(core)
add_subdirectory(kernels)

lockstep_library(lockstep_model
  SOURCES config.cpp decoder_block.cpp llama.cpp model.cpp parts.cpp rotary.cpp token_head.cpp
  PUBLIC lockstep_kernels nlohmann_json::nlohmann_json
  PRIVATE fmt::fmt)
