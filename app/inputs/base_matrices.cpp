#include "app/inputs/base_matrices.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "app/adapter/own_base.hpp"
#include "io/checkpoint/manifest.hpp"

namespace lockstep {

bool suits_bitsandbytes(const TensorSpec& tensor) {
  const Index inputs = tensor.role == Role::turned_layer ? tensor.rows() : tensor.columns();
  return tensor.nf4 && inputs % Nf4Block::run == 0 && tensor.elements() / inputs % 32 == 0;
}

bool is_decoded_whole(const Model& model) {
  return model.routing || std::ranges::none_of(model.tensors, suits_bitsandbytes);
}

// The first weights of each matrix are enough to tell two models apart.
std::string fingerprint_of_matrices(const Inputs& inputs) {
  const bool is_decoded = is_decoded_whole(inputs.model);
  std::string sample;
  for (const TensorSpec& tensor : inputs.model.tensors) {
    const bool is_matrix = inputs.recipe.quantizes == true
                               ? tensor.nf4.has_value()
                               : tensor.frozen && tensor.role != Role::none;
    if (is_decoded ? !is_matrix : !suits_bitsandbytes(tensor)) continue;
    std::vector<float> values(std::min(tensor.elements(), Nf4Block::run));
    inputs.initial_weights(tensor, 0, values);
    sample.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  }
  return in_hex(checksum_of(sample));
}

void require_trained_base(const Inputs& inputs) {
  const Recipe& recipe = inputs.recipe;
  if (recipe.accepts_other_base || recipe.quantizes != true || !inputs.checkpoint) return;
  const std::optional<OwnBase> base = OwnBase::of(recipe.adapter);
  if (!base || fingerprint_of_matrices(inputs) == base->fingerprint) return;
  throw InputError(fmt::format(
      "{} has other weights than the adapter was trained on. Give that model as --model. To use "
      "the adapter on another one, give --quantize nf4 or none beside its --model",
      inputs.model_folder.string()));
}

}  // namespace lockstep
