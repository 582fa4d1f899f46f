#include "tests/fuzz/weights.hpp"

namespace lockstep::fuzz {
namespace {

// A header that comes without its length is given the right one, or few mutations would be parsed.
void try_safetensors(std::string_view input) {
  std::string contents;
  if (input.starts_with('{')) {
    const std::string_view header = take_until(input, "\n");
    contents = bytes_of(header.size()).append(header);
  }
  write("model.safetensors", contents.append(input));
  read_weights();
}

const bool has_safetensors = add_target("safetensors", try_safetensors);

}  // namespace
}  // namespace lockstep::fuzz
