#include "app/training/disk_room.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "app/export/base_export.hpp"
#include "app/planning/demand.hpp"
#include "parallel/engine/trained_tensors.hpp"

namespace lockstep {
namespace {

/// Nothing on a file system that does not tell.
std::optional<Index> free_bytes_for(const Path& folder) {
  Path existing = absolute(folder);
  while (!is_present(existing)) existing = existing.parent_path();
  std::error_code error;
  const std::filesystem::space_info room = space(existing, error);
  if (error || room.capacity == 0) return std::nullopt;
  return static_cast<Index>(std::min<std::uintmax_t>(room.available, INT64_MAX / 2));
}

Index last_step_of(const DiskRoom& job) {
  const Index steps = job.inputs.recipe.steps;
  const Index stop = job.options.stop_after;
  return stop == 0 ? steps : std::clamp(stop, job.after_step, steps);
}

/// How often it can fall before the job's last step.
Index most_times(const DiskRoom& job, const Cadence& every) {
  const Index before_last = last_step_of(job) - 1;
  const Index steps = before_last - job.after_step;
  if (every.steps > 0) return before_last / every.steps - job.after_step / every.steps;
  if (!every.each_epoch) return every.is_set() ? steps : 0;
  return ceil_div(steps, ceil_div(job.inputs.data.rows(), job.inputs.recipe.global_batch));
}

Index most_saves(const DiskRoom& job) {
  const RunOptions& options = job.options;
  const Index steps = last_step_of(job) - job.after_step;
  if (steps == 0) return 0;
  const bool keeps_best = !options.best_metric.empty();
  const bool saves_last =
      options.save_every.is_set() || keeps_best || last_step_of(job) == options.stop_after;
  return std::min(steps, most_times(job, options.save_every) +
                             (keeps_best ? most_times(job, options.eval_every) : 0) +
                             (saves_last ? 1 : 0));
}

std::string in_mebibytes(Index bytes) {
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / (1 << 20));
}

}  // namespace

std::optional<std::string> DiskRoom::require() const {
  const std::optional<Index> available = free_bytes_for(options.folder);
  if (!available) return std::nullopt;
  const Index free = *available + checkpoints.bytes_of_partials();

  constexpr Index description_bytes = 1024;  // Of a tensor in a header and in the manifest.
  constexpr Index file_bytes = 16384;
  Index checkpoint = companion_bytes + file_bytes;
  Index model = checkpoint;
  const Optimization optimization = inputs.recipe.optimization();
  for (const TensorSpec& tensor : trained_tensors(inputs.model.tensors)) {
    for (const State& state : optimization.states_of(tensor))
      checkpoint += round_up(state.bytes_of(tensor.elements()), page_bytes) + description_bytes;
    model += tensor.elements() * size_of(options.export_dtype.value_or(DType::fp32));
  }
  const bool writes_base = options.exports_base && needs_own_base(inputs);
  if (writes_base) model += BaseContents::of(inputs, inputs.recipe.precision).bytes();
  if (inputs.checkpoint && (inputs.recipe.lora.rank == 0 || writes_base)) {
    for (const auto& carried : inputs.checkpoint->carried()) model += carried.second.bytes;
  }
  if (last_step_of(*this) < inputs.recipe.steps) model = 0;

  const Index saves = most_saves(*this);
  const Index kept = options.keep == 0 ? 3 : options.keep + (options.best_metric.empty() ? 0 : 1);
  const Index replaced = options.keep == 0 ? 0 : std::ssize(checkpoints.deletable_steps());
  const Index added = std::clamp<Index>(kept - replaced, 0, saves);
  // An older checkpoint goes only once its successor is complete.
  const Index at_once = options.keep > 0 && saves > added ? added + 1 : added;
  const double needed = std::max(1.0 * at_once * checkpoint, 1.0 * added * checkpoint + model);
  if (needed > static_cast<double>(free)) {
    throw InputError(fmt::format(
        "--out: {} has {} of free disk space, and this job needs {}: {} checkpoints of {} at one "
        "time, and {} for the model. Make room or choose another folder, or save less with --keep "
        "1 or --save-every never{}",
        options.folder.string(), in_mebibytes(free),
        in_mebibytes(static_cast<Index>(std::min(needed, 1e18))), at_once, in_mebibytes(checkpoint),
        in_mebibytes(model), writes_base ? ", or with --export-base never" : ""));
  }
  const Index fitting = (free - model) / checkpoint;
  if (options.keep > 0 || fitting >= saves) return std::nullopt;
  return fmt::format("{} has room for {} of up to {} checkpoints; --keep N deletes older ones",
                     options.folder.string(), fitting, saves);
}

}  // namespace lockstep
