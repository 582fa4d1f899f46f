#pragma once

#include <nlohmann/json.hpp>

#include <memory>

#include "app/inputs.hpp"
#include "app/layout.hpp"
#include "parallel/engine.hpp"

namespace lockstep {

/// A recipe set up on a layout, with its weights loaded: what `train` and `eval` have in common.
/// The constructor and `evaluate` are collective.
class Job {
 public:
  Job(const Communicator& world, const Options& options, Command command);

  const Inputs& inputs() const { return inputs_; }
  Engine& engine() { return *engine_; }
  bool leads() const { return topology_.world.rank() == 0; }

  /// The mean `loss` over all `targets` of the data's `examples`.
  nlohmann::ordered_json evaluate(const Dataset& data);

 private:
  void require_same_on_all_ranks() const;
  void start_engine(Command command);
  void describe() const;

  Layout layout_;
  Inputs inputs_;
  Topology topology_;
  MpiCollectives collectives_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace lockstep
