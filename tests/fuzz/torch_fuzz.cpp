// Sources: io/weights/safetensors.cpp io/weights/*.cpp model/core/tensor_spec.cpp
#include "tests/fuzz/weights.hpp"

void lockstep::fuzz::try_input(std::string_view input) {
  write("pytorch_model.bin", input);
  read_weights();
}
