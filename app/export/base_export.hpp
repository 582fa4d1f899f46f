#pragma once

#include "app/adapter/own_base.hpp"
#include "app/inputs/inputs.hpp"
#include "app/terminal/progress_bar.hpp"
#include "io/weights/model_folder.hpp"

namespace lockstep {

/// Whether the adapter of a run with these inputs has an `OwnBase`.
bool needs_own_base(const Inputs& inputs);
/// The record of that base. The source is at this `revision`.
OwnBase own_base_of(const Inputs& inputs, const std::string& revision);

/// What the folder of an adapter's own base holds. In the run's precision, Lockstep computes the
/// same bits from it as from the source with `--quantize nf4`.
struct BaseContents {
  std::vector<TensorSpec> tensors;
  DType dtype = DType::fp32;  ///< Of those that are not NF4. transformers computes in it.
  SmallFiles companions = {};

  /// Reads the source's small files. The `precision` is the run's.
  static BaseContents of(const Inputs& inputs, DType precision);
  Index bytes() const;
};

/// Writes the `folder` of an `adapter`'s own base, from `base_model` or else from what it names.
void export_own_base(const Path& adapter, const std::string& base_model, const Path& folder,
                     Index file_bytes);

/// Writes such a folder a tensor at a time, so that ranks which wait for it can stay in touch.
class BaseExport {
 public:
  BaseExport(const Inputs& inputs, const BaseContents& contents, const Path& folder,
             Index file_bytes = ModelExport::usual_file_bytes);

  /// False once the folder is published.
  bool write_next();

 private:
  const Inputs& inputs_;
  const BaseContents& contents_;
  ModelExport files_;
  ProgressBar bar_;
  std::size_t written_ = 0;
};

}  // namespace lockstep
