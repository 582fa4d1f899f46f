#pragma once

#include "app/export/checkpoint_mean.hpp"
#include "app/export/companions.hpp"
#include "app/export/update_survival.hpp"

namespace lockstep {

/// A folder of trained tensors: a Hugging Face model, or a PEFT adapter if the `companions` have an
/// adapter's config.
class Export {
 public:
  Export(const Path& folder, const std::vector<TensorSpec>& tensors, DType dtype,
         const SmallFiles& companions, Index file_bytes = ModelExport::usual_file_bytes,
         const SafetensorsReader* source = nullptr);

  /// If the type is too narrow for a run that began with these inputs, `publish` will say how much
  /// of its update survives.
  void compare_with(const Inputs& start);

  /// Takes all elements of all tensors, in order.
  void append(const TensorSpec& tensor, std::span<const float> values);
  /// Takes them from a checkpoint's master weights instead, and checks those.
  void copy(
      CheckpointReader& checkpoint, const std::function<void()>& now_and_then = [] {});
  void copy(CheckpointMean& mean);
  void publish();
  /// Where the folder is until then.
  const Path& partial_folder() const { return files_.partial_folder(); }

 private:
  void copy_scanned(const std::function<void(const CheckpointReader::Visit&)>& scan,
                    const std::function<void()>& now_and_then);
  void measure(const TensorSpec& tensor, std::span<const float> values);

  bool is_adapter_;
  DType dtype_;
  ModelExport files_;

  const Inputs* start_ = nullptr;
  /// By name, the tensors of the start and the elements of each that have been appended.
  std::map<std::string, std::pair<const TensorSpec*, Index>> compared_;
  UpdateSurvival survival_;
};

/// Whether rounding to `dtype` can change what a run learned in `trained`.
inline bool is_too_narrow(DType dtype, DType trained) {
  return dtype != DType::fp32 && dtype != trained;
}

}  // namespace lockstep
