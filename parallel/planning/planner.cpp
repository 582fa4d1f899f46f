#include "parallel/planning/planner.hpp"

#include <algorithm>
#include <numeric>

#include "parallel/engine/engine.hpp"

namespace lockstep {
namespace {

/// A placement that is estimated to be this much slower than the best is as good.
constexpr double tolerance = 1.02;
/// The same for a shorter wave where terms are held. All that it saves is a GPU's spare memory.
constexpr double wave_tolerance = 1.005;

template <class T>
std::vector<T> options_for(const std::optional<T>& asked, std::vector<T> open) {
  return asked ? std::vector<T>{*asked} : std::move(open);
}

template <class T>
int overrules(const std::optional<T>& asked, const T& value) {
  return asked && *asked != value ? 1 : 0;
}

/// Lower is closer to fitting. Device memory is the hardest to get more of.
std::pair<Index, Index> distance(const Plan& plan) {
  return {plan.shortfall[Tier::device], plan.shortfall[Tier::host] + plan.shortfall[Tier::disk]};
}

/// The first value from `low` to `high` that passes a test which all later ones pass too.
template <class Test>
Index first_passing(Index low, Index high, const Test& passes) {
  while (low < high) {
    const Index middle = std::midpoint(low, high);
    if (passes(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace

Planner::Planner(const Workload& work, Index micro_batches, const Resources& resources,
                 const PassLoad& mean_pass)
    : work_(work),
      resources_(resources),
      own_micro_batches_(ceil_div(micro_batches, resources.ranks)),
      cost_model_(work, resources, mean_pass) {}

Plan Planner::assess(const Placement& placement) const {
  Plan plan{placement, Engine(work_, placement, resources_.ranks).footprint(), {}, {}};
  for (const Tier tier : all_tiers) plan.needs[tier] = plan.footprint.total(tier);
  plan.needs[Tier::host] += resources_.process_bytes;
  if (!resources_.has_gpu) plan.needs[Tier::host] += plan.needs[Tier::device];
  if (resources_.disk_is_memory) plan.needs[Tier::host] += plan.needs[Tier::disk];
  for (const Tier tier : all_tiers) {
    const Index need = plan.needs[tier];
    plan.shortfall[tier] = std::max<Index>(0, need - resources_.budgets[tier].value_or(need));
  }
  return plan;
}

Traffic Planner::traffic(const Placement& placement) const {
  Engine dry(work_, placement, resources_.ranks);
  return dry.count_traffic(own_micro_batches_, work_.largest).total();
}

StepTime Planner::step_time(const Placement& placement) const {
  Engine dry(work_, placement, resources_.ranks);
  return cost_model_.time_of(placement,
                             dry.count_traffic(own_micro_batches_, cost_model_.pass().size()));
}

/// Plainest first, each with the shortest wave that the request allows, and with no held terms.
std::vector<Placement> Planner::candidates(const LayoutRequest& request) const {
  const int ranks = resources_.ranks;
  const bool trains = work_.trains();
  std::vector<Tier> open{Tier::device, Tier::host};
  if (request.has_disk) open.push_back(Tier::disk);
  // Evaluation holds nothing but weights.
  const auto training_tiers = [&](const std::optional<Tier>& asked) {
    return trains ? options_for(asked, open) : std::vector{Tier::device};
  };
  // Offloaded sums travel every wave anyway, so whole copies of them on each rank gain little.
  const auto stages = [&](Tier optimizer) {
    if (ranks == 1) return std::vector{0};
    return optimizer == Tier::device ? std::vector{1, 2, 3} : std::vector{2, 3, 1};
  };
  const Index wave = std::min(request.wave.value_or(1), own_micro_batches_);

  std::vector<Placement> all;
  for (const Tier activations : training_tiers(request.activations)) {
    for (const Tier weights : options_for(request.weights, open)) {
      for (const Tier optimizer : training_tiers(request.optimizer)) {
        for (const bool recompute : options_for(request.recompute, {false, true})) {
          for (const int zero : options_for(request.zero, stages(optimizer))) {
            all.push_back({zero, request.shard_size.value_or(zero > 0 ? ranks : 1), wave, recompute,
                           Homes{optimizer, weights, activations}});
          }
        }
      }
    }
  }
  for (Placement& placement : all) {
    placement.save_buffer_bytes = request.save_buffer_bytes.value_or(placement.save_buffer_bytes);
    placement.held_term_bytes = 0;
    placement.expert_ranks = request.expert_ranks;
  }
  return all;
}

Plan Planner::with_room_for_snapshot(const Plan& plan) const {
  const std::optional<Index> budget = resources_.budgets[Tier::host];
  if (!plan.fits() || !budget) return plan;
  Placement roomier = plan.placement;
  roomier.save_buffer_bytes += (*budget - plan.needs[Tier::host]) / 2;
  const Plan other = assess(roomier);
  return other.fits() ? other : plan;
}

Placement Planner::widened(Placement placement) const {
  // Where others may need the host's memory too, speed gets only half of what is spare there.
  const Index least = assess(placement).needs[Tier::host];
  const Index budget = resources_.budgets[Tier::host].value_or(std::numeric_limits<Index>::max());
  const Index most = resources_.host_budget_is_given ? budget : std::midpoint(least, budget);
  const Index fewest_waves = first_passing(1, own_micro_batches_, [&](Index waves) {
    placement.wave = ceil_div(own_micro_batches_, waves);
    const Plan plan = assess(placement);
    return plan.fits() && plan.needs[Tier::host] <= most;
  });
  placement.wave = ceil_div(own_micro_batches_, fewest_waves);
  return placement;
}

Placement Planner::narrowed(Placement placement, double seconds) const {
  Placement trial = placement;
  placement.wave = first_passing(1, placement.wave, [&](Index wave) {
    trial.wave = wave;
    return estimated_seconds(trial) <= seconds;
  });
  return placement;
}

Placement Planner::holding_terms(Placement placement) const {
  placement.held_term_bytes = 0;
  const Index budget = resources_.budgets[Tier::device].value_or(std::numeric_limits<Index>::max());
  const Index spare = budget - assess(placement).needs[Tier::device];
  placement.held_term_bytes = spare - spare % page_bytes;
  return placement;
}

Placement Planner::filled(const Placement& placement, const LayoutRequest& request) const {
  if (request.wave) return holding_terms(placement);
  Placement best = holding_terms(widened(placement));
  const TermPasses& passes = cost_model_.term_passes();
  // The longest wave may leave its own terms no room.
  double least = estimated_seconds(best);
  for (Placement trial = best; passes.lack_memory(trial);) {
    const Index shorter = trial.wave - std::max<Index>(1, trial.wave / 4);
    trial.wave = ceil_div(own_micro_batches_, ceil_div(own_micro_batches_, shorter));
    trial = holding_terms(trial);
    const double seconds = estimated_seconds(trial);
    if (seconds > tolerance * least) break;
    if (seconds >= least) continue;
    best = trial;
    least = seconds;
  }
  return narrowed(best, wave_tolerance * least);
}

Placement Planner::regrouped(const Placement& placement, const LayoutRequest& request) const {
  if (request.zero || request.shard_size) return placement;
  Placement best = placement;
  double least = estimated_seconds(placement);
  const int node = resources_.node_ranks();
  for (int size = placement.shard_size; size % (2 * std::lcm(node, placement.expert_ranks)) == 0;) {
    Placement trial = placement;
    trial.shard_size = size /= 2;
    if (!request.wave) trial.wave = 1;
    if (!assess(trial).fits()) break;
    if (!request.wave) trial = widened(trial);
    if (const double seconds = estimated_seconds(trial); tolerance * seconds < least) {
      best = trial;
      least = seconds;
    }
  }
  return best;
}

Plan Planner::choose(const LayoutRequest& request) const {
  // Candidates are compared without held terms, so none is chosen to make room for those.
  const bool holds_terms = cost_model_.term_passes().can_be_shared();
  std::optional<Plan> closest;
  std::vector<std::pair<Placement, double>> fitting;
  for (const Placement& candidate : candidates(request)) {
    Plan plan = assess(candidate);
    const bool is_first = !closest;
    if (is_first || distance(plan) < distance(*closest)) closest = plan;
    if (!plan.fits()) continue;
    // Nothing is faster than a plainest placement that hardly waits, and moves nothing each wave.
    if (is_first && !candidate.homes.offloads() && !candidate.shards_gradients()) {
      const StepTime time = step_time(candidate);
      if (time.total() <= tolerance * (time.total() - time.idle)) {
        return holds_terms ? assess(filled(candidate, request)) : plan;
      }
    }
    const Placement fastest = regrouped(request.wave ? candidate : widened(candidate), request);
    fitting.emplace_back(fastest, estimated_seconds(fastest));
  }
  if (fitting.empty()) return closest.value();

  const auto seconds_of = [](const auto& entry) { return entry.second; };
  const double enough = tolerance * std::ranges::min(fitting, {}, seconds_of).second;
  const Placement best = std::ranges::find_if(
                             fitting, [&](double seconds) { return seconds <= enough; }, seconds_of)
                             ->first;
  if (holds_terms) return assess(filled(best, request));
  return assess(request.wave ? best : narrowed(best, enough));
}

std::optional<Plan> Planner::compromise(const LayoutRequest& request) const {
  const auto changes = [&](const Placement& placement) {
    const Homes& homes = placement.homes;
    return overrules(request.zero, placement.zero) +
           overrules(request.shard_size, placement.shard_size) +
           (placement.wave < std::min(request.wave.value_or(1), own_micro_batches_) ? 1 : 0) +
           overrules(request.recompute, placement.recompute) +
           overrules(request.optimizer, homes.optimizer) +
           overrules(request.weights, homes.weights) +
           overrules(request.activations, homes.activations) +
           (homes.uses(Tier::disk) && !request.has_disk ? 1 : 0);
  };
  std::vector<Placement> all;
  for (const std::optional<Index>& wave : {request.wave, {}}) {
    for (LayoutRequest freer :
         {LayoutRequest{request.zero, request.shard_size, wave}, LayoutRequest{.wave = wave}}) {
      freer.has_disk = true;
      freer.expert_ranks = request.expert_ranks;
      freer.save_buffer_bytes = request.save_buffer_bytes;
      std::ranges::copy(candidates(freer), std::back_inserter(all));
    }
  }
  std::ranges::stable_sort(all, {}, changes);
  for (const Placement& placement : all) {
    if (Plan plan = assess(placement); plan.fits()) return plan;
  }
  return std::nullopt;
}

}  // namespace lockstep
