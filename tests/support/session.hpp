#pragma once

#include <map>
#include <memory>

#include "app/inputs/inputs.hpp"
#include "app/job/stepper.hpp"
#include "app/training/saver.hpp"
#include "tests/support/files.hpp"
#include "tests/support/runtime.hpp"

namespace lockstep::test {

using Tensors = std::map<std::string, std::vector<float>>;

/// `options` are those of `lockstep train`, less `--model`. The default precision is fp32.
Inputs read_inputs(const Path& model, const Words& options, const Slicing& slicing = {});

Workload workload_of(const Inputs& inputs, std::vector<Index> ranked_tokens = {});

struct Setup {
  Placement placement = {};
  const Kernels* kernels = &tuned_kernels();
  std::function<std::unique_ptr<Collectives>(const Topology&)> collectives = native_collectives;
  TensorSource weights = nullptr;  ///< By default the recipe's.
  std::optional<Awaited> skipped_wait = {};
  Budgets budgets = {};
  std::vector<Index> ranked_tokens = {};
};

struct Step : TakenStep {
  std::uint64_t digest = 0;
};

/// An engine in the test's own process, where kernels and collectives can be swapped.
class Session {
 public:
  Session(const Communicator& ranks, const Inputs& inputs, const Setup& setup = {});

  /// As the program does it: an update in the background overlaps the next step.
  std::vector<Step> train() { return train(1, inputs_.recipe.steps, nullptr); }
  /// A `saver` saves step `first` beside the steps after it.
  std::vector<Step> train(Index first, Index last, Saver* saver,
                          std::optional<LossScale> loss_scale = {});
  /// The mean loss of each micro-batch of the data, in file order.
  std::vector<double> losses();
  Tally evaluation();
  double mean_loss() { return evaluation().value("loss"); }
  /// On rank 0 only.
  Tensors weights();

  std::vector<MicroBatch> all_batches() const;
  Engine& engine() { return engine_; }
  Path offload_folder() const { return scratch_ / "offload"; }

 private:
  const Inputs& inputs_;
  Scratch scratch_;
  Topology topology_;
  std::unique_ptr<Collectives> collectives_;
  std::unique_ptr<Waits> waits_;
  Engine engine_;
};

}  // namespace lockstep::test
