#pragma once

#include "app/inputs/inputs.hpp"

/// The quantised matrices of an adapter's `OwnBase`.
namespace lockstep {

/// Whether a matrix can be NF4 in that folder. With AVX-512, bitsandbytes 0.50 decodes some wrongly
/// whose runs cross rows, and fails on outputs that are no multiple of 32.
bool suits_bitsandbytes(const TensorSpec& tensor);
/// Whether the folder is a plain model of decoded weights. transformers cannot hold NF4 experts.
bool is_decoded_whole(const Model& model);

/// It is the same from that folder as from its source.
std::string fingerprint_of_matrices(const Inputs& inputs);
/// Refuses a model that does not quantise to the base that the inputs' adapter was trained on.
void require_trained_base(const Inputs& inputs);

}  // namespace lockstep
