#include "app/training/run_length.hpp"

#include <algorithm>

#include "app/inputs/identity.hpp"

namespace lockstep {

RunLength::RunLength(const Options& options, const Inputs& inputs)
    : rows_(inputs.data.rows()),
      global_batch_(inputs.recipe.global_batch),
      steps_from_start_(inputs.recipe.steps) {
  if (!options.has("steps") || options.on_command_line("epochs")) epochs_ = inputs.recipe.epochs;
}

// A job that records no epochs counted them from the run's first step, and its run keeps that.
bool RunLength::was_asked_by(const Json& job) const {
  if (job.contains("epochs")) return job["epochs"] == epochs_;
  return field_of(field_of(field_of(job, "identity"), "recipe"), "steps") == steps_from_start_;
}

Index RunLength::steps_after(const Manifest& checkpoint, const Json& identity) const {
  const auto [epoch, row, drawn] =
      has_same_data(checkpoint.identity, identity) ? checkpoint.progress.data : DataPosition{};
  const Index per_epoch = ceil_div(rows_, global_batch_);
  // After a change of the batch size, `row` need not be where one of its batches starts.
  const Index of_this_epoch = epoch < steps_from_start_ / per_epoch
                                  ? per_epoch - ceil_div(rows_ - row, global_batch_)
                                  : row / global_batch_;
  const Index left = steps_from_start_ - epoch * per_epoch - of_this_epoch;
  return std::max<Index>(checkpoint.progress.step + left, 1);
}

}  // namespace lockstep
