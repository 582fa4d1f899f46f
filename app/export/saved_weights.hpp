#pragma once

#include "app/export/checkpoint_mean.hpp"
#include "app/export/merge.hpp"

/// Exports of weights that a run has saved. Each returns the type that it wrote. An empty
/// `base_model` is the one that the run began with.
namespace lockstep {

DType export_checkpoints(CheckpointMean& weights, const ExportOrder& order,
                         const std::string& base_model);
/// Those of a LoRA run, added into their base.
DType merge_checkpoints(CheckpointMean& weights, const ExportOrder& order,
                        const std::string& base_model);
/// The `source` is a model or an adapter that Lockstep wrote.
DType export_folder(const Path& source, const ExportOrder& order, const std::string& base_model);

}  // namespace lockstep
