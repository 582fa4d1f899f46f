#pragma once

#include <nlohmann/json.hpp>

#include <map>
#include <memory>

#include "app/inputs/inputs.hpp"
#include "app/job/binding.hpp"
#include "app/job/hosts.hpp"
#include "app/planning/run_plan.hpp"
#include "io/checkpoint/manifest.hpp"
#include "parallel/engine/engine.hpp"

namespace lockstep {

/// A recipe set up on a layout: what the commands that compute have in common. All but the
/// accessors are collective.
class Job {
 public:
  /// Reads the inputs, and allocates nothing large besides.
  Job(const Communicator& world, const Options& options, Command command);

  /// Does not communicate. Gives the recipe this length, and the warm-up that follows from it.
  void set_steps(Index steps) {
    inputs_.recipe.steps = steps;
    inputs_.recipe.resolve_length(inputs_.data.rows());
  }

  /// Plans, tests the kernels and collectives, and allocates. The engine then has no weights yet.
  void start();
  /// Memory follows the rows that the recipe's own order gives to each step. For a job that goes on
  /// from elsewhere, this starts it anew, and says that its weights are gone.
  bool restart_unless_planned_for(const Progress& origin);
  /// Starts anew, for the plainest layout that fits. That may leave some ranks without an
  /// engine, and the rest are the returned participants, whose first is rank 0.
  std::optional<Communicator> restart_plainly();
  void load_initial_weights();
  /// Those that a checkpoint does not hold.
  void load_frozen_weights();
  /// Of all the frozen weights that were last loaded from files, on any layout: the model's own and
  /// those of each other model, by the names of their fingerprints.
  const std::map<std::string, std::uint64_t>& frozen_checksums() const { return frozen_checksums_; }

  const Communicator& world() const { return world_; }
  const Inputs& inputs() const { return inputs_; }
  Engine& engine() { return *engine_; }
  const RunPlan& plan() const { return plan_.value(); }
  const Waits& waits() const { return waits_; }
  const Hosts& hosts() const { return hosts_; }
  int cores() const { return std::min(layout_.threads, processors_); }
  bool leads() const { return world_.rank() == 0; }

  void warn(const std::optional<std::string>& own_warning) const;

  /// The plan, and what this rank has really allocated, moved and waited for so far.
  nlohmann::ordered_json resources() const;

 private:
  void require_same_on_all_ranks() const;
  Demand demand() const;
  void make_plan();
  RunPlan plainest_plan() const;
  /// Returns what the self-test says.
  std::string start_engine(const Communicator& participants);
  void load(Groups which);
  using Loading = std::function<void(const TensorSource&, const Nf4Source&)>;
  /// Has `load` read so many `elements` of the source's weights, and returns the checksum of the
  /// frozen ones.
  std::uint64_t load_from(const Inputs& source, ModelRole role, Index elements,
                          const Loading& load);
  void describe();

  const Communicator& world_;
  Hosts hosts_;
  Command command_;
  int processors_;
  Layout layout_;
  Binding binding_;
  std::unique_ptr<Device> device_;
  Site site_;
  Inputs inputs_;
  std::optional<RunPlan> plan_;
  std::optional<Topology> topology_;
  std::unique_ptr<Collectives> collectives_;
  Waits waits_;
  std::unique_ptr<Engine> engine_;
  std::map<std::string, std::uint64_t> frozen_checksums_;
  bool may_follow_order_ = true;
};

}  // namespace lockstep
