#pragma once

#include "io/weights/safetensors.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace lockstep::fuzz {

/// Opens the folder's weights, and reads each small tensor that a model could ask for.
inline void read_weights() {
  const SafetensorsReader reader(folder());
  for (const auto& [name, shape] : reader.shapes()) {
    double elements = 1;
    for (const Index size : shape) elements *= static_cast<double>(std::max<Index>(size, 1));
    if (shape.empty() || elements > 10'000) continue;
    const TensorSpec tensor{name, shape, true, {}, ""};
    std::vector<float> values(tensor.elements());
    try {
      reader.check({tensor}, {"*"});
      reader.read(tensor, 0, values);
    } catch (const InputError& error) {
      require(std::string_view(error.what()).find(": tensor ") != std::string_view::npos,
              "a tensor that was accepted lies within the file");
    }
  }
}

}  // namespace lockstep::fuzz
