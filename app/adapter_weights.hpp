#pragma once

#include "io/safetensors.hpp"
#include "model/model.hpp"

namespace lockstep {

/// A tensor under the name that PEFT's file has for it. Only a classifier's head changes its name.
TensorSpec as_in_adapter(const TensorSpec& tensor);

bool is_lora_factor(const TensorSpec& tensor);
/// The name of the factor `A` or `B` that adapts a weight.
std::string factor_name(const std::string& weight, char factor);

/// The weights in a PEFT adapter's folder. Opening reads the header only.
class AdapterWeights {
 public:
  explicit AdapterWeights(const Path& folder);

  /// The whole names of the modules that it adapts.
  std::vector<std::string> modules() const;

  /// The rows of the classifier's head that it holds; 0 if it holds none.
  Index head_rows() const;

  /// Refuses an adapter whose tensors are not the model's trained ones. It may lack a new head.
  void check(const Model& model) const;

  bool holds(const TensorSpec& tensor) const {
    return !tensor.frozen && reader_.holds(as_in_adapter(tensor));
  }
  void read(const TensorSpec& tensor, Index first, std::span<float> values) const {
    reader_.read(as_in_adapter(tensor), first, values);
  }

 private:
  Path folder_;
  SafetensorsReader reader_;
};

}  // namespace lockstep
