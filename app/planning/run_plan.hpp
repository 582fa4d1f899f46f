#pragma once

#include <nlohmann/json.hpp>

#include "app/planning/demand.hpp"
#include "app/planning/site.hpp"

namespace lockstep {

/// The placement that a demand gets at a site, and how that is put to the user.
class RunPlan {
 public:
  RunPlan(const Demand& demand, const Layout& layout, const Site& site);

  const Demand& demand() const { return demand_; }
  const Resources& resources() const { return site_.resources; }
  const std::string& offload_folder() const { return layout_.offload_folder; }
  const Workload& work() const { return demand_.work; }
  const Placement& placement() const { return plan_.placement; }
  int ranks() const { return layout_.ranks; }
  /// Each computes micro-batches of its own.
  int row_groups() const { return ranks() / placement().row_ranks; }
  bool fits() const { return plan_.fits(); }
  /// Unless the plan fits, throws an error with the shortfall and what would make it fit.
  void require_fit() const;

  /// With the rates that were given, and round figures for the others.
  double estimated_step_seconds() const { return planner_.step_time(placement()).total(); }

  /// Lines for people.
  std::vector<std::string> describe() const;
  /// The few of them that say what is not plain, and how much memory it takes.
  std::vector<std::string> summarise() const;
  /// On all tiers of a shard group, without activations and fixed buffers.
  double state_bytes_per_parameter() const;
  nlohmann::ordered_json to_json() const;

 private:
  /// For each option that was left out and did not get its plainest value.
  Settings reasons() const;
  std::string reason_against(const Placement& plainer) const;
  std::vector<std::string> remedies() const;
  /// The options to change and the room to find for a plan to run.
  std::string way_to(const Plan& plan) const;
  /// Empty unless chunks, or smaller ones, help.
  std::optional<std::string> way_with_chunks() const;
  std::optional<std::string> ranks_that_fit(const Workload& work) const;

  Demand demand_;
  Layout layout_;
  Site site_;
  Planner planner_;
  Plan plan_;
};

/// The bytes, and the counts of collectives and messages.
nlohmann::ordered_json as_json(const Traffic& traffic);
nlohmann::ordered_json as_json(const Footprint& footprint);

}  // namespace lockstep
