#pragma once

#include <optional>

#include "app/recipe/recipe.hpp"
#include "io/weights/safetensors.hpp"
#include "model/model.hpp"

namespace lockstep {

/// A config's `quantization_config` if that is for bitsandbytes, or else null.
Json bitsandbytes_settings(const Json& config);

/// Settles `--quantize` from the model's config and from what an adapter was trained on.
void resolve_quantization(Recipe& recipe, const Json& config);

/// Marks the matrices that are stored as NF4. In a folder that bitsandbytes has quantised, they are
/// the ones that its `weights` have so, if those are given.
void mark_quantized(Model& model, const Json& config, const SafetensorsReader* weights);

/// The `quantization_config` with which transformers quantises as `--quantize nf4` does.
Json usual_quantization_config(DType precision);

/// Makes NF4 of a tensor's values, a part at a time.
class Quantizer {
 public:
  using Read = std::function<void(Index first, std::span<float> values)>;

  void encode(const TensorSpec& tensor, const Read& read, Index first, std::span<Nf4Block> blocks);

 private:
  /// A turned layer's blocks run across its rows, so the last one is kept whole.
  std::string turned_name_;
  std::vector<Nf4Block> turned_;
};

/// Elements of an NF4 tensor, decoded from the blocks that `read` gives.
void read_decoded(const TensorSpec& tensor,
                  const std::function<void(Index first, std::span<Nf4Block>)>& read, Index first,
                  std::span<float> values);

}  // namespace lockstep
