// Sources: io/weights/safetensors.cpp io/weights/*.cpp model/core/tensor_spec.cpp
#include "tests/fuzz/weights.hpp"

// A header that comes without its length is given the right one, or few mutations would be parsed.
void lockstep::fuzz::try_input(std::string_view input) {
  std::string contents;
  if (input.starts_with('{')) {
    const std::string_view header = take_until(input, "\n");
    contents = bytes_of(header.size()).append(header);
  }
  write("model.safetensors", contents.append(input));
  read_weights();
}
