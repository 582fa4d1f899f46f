#pragma once

#include <map>
#include <memory>

#include "app/inputs.hpp"
#include "parallel/engine.hpp"
#include "tests/support/files.hpp"
#include "tests/support/runtime.hpp"

namespace lockstep::test {

using Tensors = std::map<std::string, std::vector<float>>;

/// `options` are those of `lockstep train`, less `--model`.
Inputs read_inputs(const Path& model, const Words& options);

struct Setup {
  Placement placement = {};
  const Kernels* kernels = &tuned_kernels();
  std::function<std::unique_ptr<Collectives>(const Topology&)> collectives =
      [](const Topology& topology) { return std::make_unique<MpiCollectives>(topology); };
  TensorSource weights = nullptr;  ///< By default the recipe's.
};

/// An engine in the test's own process, where kernels and collectives can be swapped.
class Session {
 public:
  Session(const Communicator& ranks, const Inputs& inputs, const Setup& setup = {});

  std::vector<StepResult> train();
  /// The mean loss of each micro-batch of the data, in file order.
  std::vector<double> losses();
  double mean_loss();
  /// On rank 0 only.
  Tensors weights();

 private:
  std::vector<MicroBatch> all_batches() const;

  const Inputs& inputs_;
  Topology topology_;
  std::unique_ptr<Collectives> collectives_;
  Engine engine_;
};

}  // namespace lockstep::test
