#pragma once

#include <functional>

#include "app/inputs.hpp"
#include "io/checkpoint/reader.hpp"
#include "io/model_folder.hpp"

namespace lockstep {

/// What a run's checkpoints hold besides its state, and so all that an export needs besides that.
SmallFiles companions_of(const Inputs& inputs, DType dtype);

/// A folder of trained tensors: a Hugging Face model, or a PEFT adapter if the `companions` have an
/// adapter's config.
class Export {
 public:
  Export(const Path& folder, const std::vector<TensorSpec>& tensors, DType dtype,
         const SmallFiles& companions, Index file_bytes = ModelExport::usual_file_bytes);

  /// Takes all elements of all tensors, in order.
  void append(const TensorSpec& tensor, std::span<const float> values);
  /// Takes them from a checkpoint's master weights instead, and checks those.
  void copy(
      CheckpointReader& checkpoint, const std::function<void()>& now_and_then = [] {});
  void publish() { files_.publish(); }

 private:
  bool is_adapter_;
  ModelExport files_;
};

}  // namespace lockstep
