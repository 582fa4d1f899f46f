#include "tests/fuzz/weights.hpp"

namespace lockstep::fuzz {
namespace {

void try_torch(std::string_view input) {
  write("pytorch_model.bin", input);
  read_weights();
}

const bool has_torch = add_target("torch", try_torch);

}  // namespace
}  // namespace lockstep::fuzz
