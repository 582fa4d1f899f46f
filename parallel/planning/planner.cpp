#include "parallel/planning/planner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "model/core/errors.hpp"
#include "parallel/engine/engine.hpp"

namespace lockstep {
namespace {

/// A placement that is estimated to be this much slower than the best is as good.
constexpr double tolerance = 1.02;
/// The same for a shorter wave or compact state on a GPU, where all that they save is spare memory.
constexpr double gpu_tolerance = 1.005;

/// A compact form may take this much more of the device, for its buffers.
constexpr double room_tolerance = 1.05;

/// Compact gradients fix the wave too.
bool has_open_wave(const Placement& placement, const LayoutRequest& request) {
  return !request.wave && !placement.compact_gradients;
}

template <class T>
std::vector<T> options_for(const std::optional<T>& asked, std::vector<T> open) {
  return asked ? std::vector<T>{*asked} : std::move(open);
}

template <class T>
int overrules(const std::optional<T>& asked, const T& value) {
  return asked && *asked != value ? 1 : 0;
}

/// Whether two candidates differ only in how compact they are, and in what follows from that.
bool is_form_of(const Placement& one, const Placement& other) {
  return one.zero == other.zero && one.recompute == other.recompute && one.homes == other.homes;
}

std::string conflict_in(const LayoutRequest& request, Index whole_wave) {
  if (request.compact_gradients == true && request.wave.value_or(whole_wave) < whole_wave) {
    return fmt::format(
        "--compact-gradients true needs every step in one wave: expected a --wave of at least {}, "
        "found {}",
        whole_wave, request.wave.value());
  }
  return "--compact-weights true needs --zero 3 or no sharding, and the same tier for "
         "--offload-params and --offload-optimizer";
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
      micro_batches_(micro_batches),
      cost_model_(work, resources, mean_pass) {}

Plan Planner::assess(const Placement& placement) const {
  return plan_of(placement, Engine(work_, placement, resources_.ranks).footprint());
}

Plan Planner::plan_of(const Placement& placement, Footprint footprint) const {
  Plan plan{placement, std::move(footprint), {}, {}};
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
  return dry.count_traffic(own_micro_batches(placement.row_ranks), work_.largest).total();
}

StepTime Planner::step_time(const Placement& placement) const {
  Engine dry(work_, placement, resources_.ranks);
  return cost_model_.time_of(placement, dry.count_traffic(own_micro_batches(placement.row_ranks),
                                                          cost_model_.pass().size()));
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
  const Index wave =
      std::min(request.wave.value_or(1), own_micro_batches(request.row_ranks.value()));
  std::vector recomputations{Recompute::none};
  if (trains) recomputations.insert(recomputations.end(), {Recompute::selective, Recompute::full});

  std::vector<Placement> all;
  for (const Tier activations : training_tiers(request.activations)) {
    for (const Tier weights : options_for(request.weights, open)) {
      for (const Tier optimizer : training_tiers(request.optimizer)) {
        for (const Recompute recompute : options_for(request.recompute, recomputations)) {
          for (const int zero : options_for(request.zero, stages(optimizer))) {
            all.push_back({zero, request.shard_size.value_or(zero > 0 ? ranks : 1), wave, recompute,
                           Homes{optimizer, weights, activations}});
          }
        }
      }
    }
  }
  std::vector<Placement> forms;
  for (Placement& placement : all) {
    placement.save_buffer_bytes = request.save_buffer_bytes.value_or(placement.save_buffer_bytes);
    placement.held_term_bytes = 0;
    placement.expert_ranks = request.expert_ranks;
    placement.row_ranks = request.row_ranks.value();
    placement.gathers_once = request.gathers_once.value_or(false);
    std::ranges::copy(forms_of(placement, request), std::back_inserter(forms));
  }
  return forms;
}

std::vector<Placement> Planner::forms_of(const Placement& placement,
                                         const LayoutRequest& request) const {
  if (!work_.trains()) return {placement};
  const bool has_copy = work_.dtype != DType::fp32;
  std::vector<Placement> forms;
  for (const bool weights :
       has_copy ? options_for(request.compact_weights, {false, true}) : std::vector{false}) {
    for (const bool gradients : options_for(request.compact_gradients, {false, true})) {
      if ((weights && !placement.allows_compact_weights()) ||
          (gradients && request.wave.value_or(whole_wave(placement.row_ranks)) <
                            whole_wave(placement.row_ranks)))
        continue;
      Placement& form = forms.emplace_back(placement);
      form.compact_weights = weights;
      form.compact_gradients = gradients;
      if (gradients) form.wave = whole_wave(placement.row_ranks);
    }
  }
  return forms;
}

// A GPU's spare memory serves nobody. A host's may, so there it is enough that the share of memory
// saved is more than the share of time lost.
Placement Planner::compacted(const Placement& placement, const LayoutRequest& request,
                             double seconds) const {
  const auto bytes_of = [](const Footprint& footprint) {
    return static_cast<double>(footprint.total(Tier::device) + footprint.total(Tier::host) +
                               footprint.total(Tier::disk));
  };
  const Plan given = assess(placement);
  const double given_cost = bytes_of(given.footprint) * estimated_seconds(placement);
  Placement best = placement;
  double least = bytes_of(given.footprint);
  for (const Placement& form : forms_of(placement, request)) {
    // Generating would convert all weights for every token.
    if (form.compact_weights && !placement.compact_weights && work_.cache_tokens > 0) continue;
    const Plan plan = assess(form);
    const double bytes = bytes_of(plan.footprint);
    // Offload is for those who are short of the nearer tiers.
    const bool takes_more_room =
        plan.footprint.total(Tier::device) > room_tolerance * given.footprint.total(Tier::device);
    // Rounding an adapter's many small tensors costs a GPU launches, and saves next to nothing.
    const bool saves_little = resources_.has_gpu && tolerance * bytes > bytes_of(given.footprint);
    if (!plan.fits() || bytes >= least || takes_more_room || saves_little) continue;
    const double own = estimated_seconds(form);
    if (own > seconds && (resources_.has_gpu || bytes * own > given_cost)) continue;
    best = form;
    least = bytes;
  }
  return best;
}

// It comes before held terms, which save far less.
Plan Planner::with_room_to_sample(const Plan& plan) const {
  const Placement& given = plan.placement;
  if (!work_.samples || (!given.shards_weights() && given.homes.weights == Tier::device))
    return plan;
  Placement roomier = given;
  roomier.gathers_once = true;
  roomier.held_term_bytes = 0;
  const Plan other = assess(roomier);
  if (!other.fits() || other.needs[Tier::host] > host_bytes_for_speed(given)) return plan;
  return given.held_term_bytes > 0 ? assess(holding_terms(roomier)) : other;
}

Plan Planner::with_room_for_snapshot(const Plan& plan) const {
  const std::optional<Index> budget = resources_.budgets[Tier::host];
  if (!plan.fits() || !budget) return plan;
  Placement roomier = plan.placement;
  roomier.save_buffer_bytes += (*budget - plan.needs[Tier::host]) / 2;
  const Plan other = assess(roomier);
  return other.fits() ? other : plan;
}

// Where others may need the host's memory too, speed gets only half of what is spare there.
Index Planner::host_bytes_for_speed(const Placement& leanest) const {
  const Index budget = resources_.budgets[Tier::host].value_or(std::numeric_limits<Index>::max());
  return resources_.host_budget_is_given ? budget
                                         : std::midpoint(assess(leanest).needs[Tier::host], budget);
}

Placement Planner::widened(Placement placement) const {
  const Index own = own_micro_batches(placement.row_ranks);
  const Index most = host_bytes_for_speed(placement);
  const Index fewest_waves = first_passing(1, own, [&](Index waves) {
    placement.wave = ceil_div(own, waves);
    const Plan plan = assess(placement);
    return plan.fits() && plan.needs[Tier::host] <= most;
  });
  placement.wave = ceil_div(own, fewest_waves);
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
  if (!has_open_wave(placement, request)) return holding_terms(placement);
  Placement best = holding_terms(widened(placement));
  const TermPasses& passes = cost_model_.term_passes();
  // The longest wave may leave its own terms no room.
  double least = estimated_seconds(best);
  const Index own = own_micro_batches(placement.row_ranks);
  for (Placement trial = best; trial.wave > 1 && passes.lack_memory(trial);) {
    const Index shorter = trial.wave - std::max<Index>(1, trial.wave / 4);
    trial.wave = ceil_div(own, ceil_div(own, shorter));
    trial = holding_terms(trial);
    const double seconds = estimated_seconds(trial);
    if (seconds > tolerance * least) break;
    if (seconds >= least) continue;
    best = trial;
    least = seconds;
  }
  return narrowed(best, gpu_tolerance * least);
}

Placement Planner::regrouped(const Placement& placement, const LayoutRequest& request) const {
  if (request.zero || request.shard_size) return placement;
  Placement best = placement;
  double least = estimated_seconds(placement);
  const int node = resources_.node_ranks();
  for (int size = placement.shard_size; size % (2 * std::lcm(node, placement.expert_ranks)) == 0;) {
    Placement trial = placement;
    trial.shard_size = size /= 2;
    if (has_open_wave(trial, request)) trial.wave = 1;
    if (!assess(trial).fits()) break;
    if (has_open_wave(trial, request)) trial = widened(trial);
    if (const double seconds = estimated_seconds(trial); tolerance * seconds < least) {
      best = trial;
      least = seconds;
    }
  }
  return best;
}

// Memory is compared without held terms, which take what is spare.
Plan Planner::finished(const Placement& chosen, const LayoutRequest& request,
                       double seconds) const {
  if (!cost_model_.term_passes().can_be_shared())
    return assess(compacted(chosen, request, seconds));
  Placement plain = filled(chosen, request);
  const double with_terms = estimated_seconds(plain);
  plain.held_term_bytes = 0;
  const Placement compact =
      holding_terms(compacted(plain, request, gpu_tolerance * estimated_seconds(plain)));
  return assess(estimated_seconds(compact) <= gpu_tolerance * with_terms ? compact
                                                                         : holding_terms(plain));
}

std::vector<int> Planner::row_ranks_for(const LayoutRequest& request) const {
  if (request.row_ranks) return {request.row_ranks.value()};
  const Index chunks = Chunking{work_.chunk_tokens}.chunks(work_.largest.tokens);
  std::vector<int> all{1};
  // The last has a rank for every chunk.
  for (int ranks = 2; ranks <= resources_.ranks && all.back() < chunks; ++ranks) {
    if (resources_.ranks % ranks == 0) all.push_back(ranks);
  }
  return all;
}

std::vector<int> Planner::hopeful_row_ranks(const LayoutRequest& request) const {
  std::vector<Tier> open{Tier::device, Tier::host};
  if (request.has_disk) open.push_back(Tier::disk);
  std::vector<int> sizes = row_ranks_for(request);
  std::erase_if(sizes, [&](int ranks) {
    return std::ranges::none_of(options_for(request.activations, open), [&](Tier home) {
      const Placement leanest{.recompute = request.recompute.value_or(Recompute::full),
                              .homes = {.activations = home},
                              .held_term_bytes = 0,
                              .expert_ranks = request.expert_ranks,
                              .row_ranks = ranks};
      Footprint all = Engine(work_, leanest, resources_.ranks).footprint();
      Footprint activations;
      for (const Tier tier : all_tiers) activations[tier]["activations"] = all[tier]["activations"];
      return plan_of(leanest, activations).fits();
    });
  });
  return sizes;
}

std::optional<Plan> Planner::any_fitting(const LayoutRequest& request) const {
  for (LayoutRequest fixed = request; const int ranks : hopeful_row_ranks(request)) {
    fixed.row_ranks = ranks;
    for (const Placement& candidate : candidates(fixed)) {
      if (Plan plan = assess(candidate); plan.fits()) return plan;
    }
  }
  return std::nullopt;
}

// More row ranks must be clearly faster, so they leave a node only where that pays.
Plan Planner::choose(const LayoutRequest& request) const {
  std::vector<int> sizes = row_ranks_for(request);
  if (sizes.size() > 1) {
    const std::vector<int> hopeful = hopeful_row_ranks(request);
    sizes = hopeful.empty() ? std::vector{sizes.back()} : hopeful;
  }
  std::optional<Plan> best;
  double least = std::numeric_limits<double>::infinity();
  for (LayoutRequest fixed = request; const int ranks : sizes) {
    // More row ranks need a longer wave for a whole step.
    if (best && request.compact_gradients == true &&
        request.wave.value_or(whole_wave(ranks)) < whole_wave(ranks))
      break;
    fixed.row_ranks = ranks;
    const Plan plan = choose_in_rows(fixed);
    if (!best || (!best->fits() && distance(plan) < distance(*best))) best = plan;
    if (!plan.fits() || sizes.size() == 1) continue;
    const double seconds = estimated_seconds(plan.placement);
    if (tolerance * seconds >= least) continue;
    best = plan;
    least = seconds;
  }
  return best.value();
}

Plan Planner::choose_in_rows(const LayoutRequest& request) const {
  std::optional<Plan> closest;
  std::vector<std::pair<Placement, double>> fitting;
  const std::vector<Placement> all = candidates(request);
  if (all.empty()) throw InputError(conflict_in(request, whole_wave(request.row_ranks.value())));
  for (const Placement& candidate : all) {
    // A compact form saves no time where the plain one has room for a whole step.
    if (!fitting.empty() && is_form_of(fitting.back().first, candidate) &&
        fitting.back().first.wave >= own_micro_batches(request.row_ranks.value()))
      continue;
    const Plan plan = assess(candidate);
    const bool is_first = !closest;
    if (is_first || distance(plan) < distance(*closest)) closest = plan;
    if (!plan.fits()) continue;
    if (candidate.compact_gradients && !request.compact_gradients && !request.wave) {
      Placement leanest = candidate;
      leanest.compact_gradients = false;
      leanest.wave = 1;
      if (plan.needs[Tier::host] > host_bytes_for_speed(leanest)) continue;
    }
    // Nothing is faster than a plainest placement that hardly waits, and moves nothing each wave.
    if (is_first && !candidate.homes.offloads() && !candidate.shards_gradients()) {
      const StepTime time = step_time(candidate);
      const double enough = tolerance * (time.total() - time.idle);
      if (time.total() <= enough) return finished(candidate, request, enough);
    }
    const Placement fastest =
        regrouped(has_open_wave(candidate, request) ? widened(candidate) : candidate, request);
    fitting.emplace_back(fastest, estimated_seconds(fastest));
  }
  if (fitting.empty()) return closest.value();

  const auto seconds_of = [](const auto& entry) { return entry.second; };
  const double enough = tolerance * std::ranges::min(fitting, {}, seconds_of).second;
  const Placement best = std::ranges::find_if(
                             fitting, [&](double seconds) { return seconds <= enough; }, seconds_of)
                             ->first;
  const bool narrows = has_open_wave(best, request) && !cost_model_.term_passes().can_be_shared();
  return or_recomputing_fully(finished(narrows ? narrowed(best, enough) : best, request, enough),
                              request);
}

// Candidates are compared without held terms. Those can save more than full recomputation costs
// beyond selective, and it leaves them room.
Plan Planner::or_recomputing_fully(const Plan& plan, LayoutRequest request) const {
  if (request.recompute || plan.placement.recompute != Recompute::selective ||
      !cost_model_.term_passes().can_be_shared())
    return plan;
  request.recompute = Recompute::full;
  const Plan other = choose_in_rows(request);
  const bool is_faster = other.fits() && tolerance * estimated_seconds(other.placement) <
                                             estimated_seconds(plan.placement);
  return is_faster ? other : plan;
}

std::optional<Plan> Planner::compromise(const LayoutRequest& request) const {
  const auto changes = [&](const Placement& placement) {
    const Homes& homes = placement.homes;
    return overrules(request.zero, placement.zero) +
           overrules(request.shard_size, placement.shard_size) +
           (placement.wave <
                    std::min(request.wave.value_or(1), own_micro_batches(placement.row_ranks))
                ? 1
                : 0) +
           overrules(request.recompute, placement.recompute) +
           overrules(request.row_ranks, placement.row_ranks) +
           overrules(request.compact_gradients, placement.compact_gradients) +
           (work_.dtype == DType::fp32
                ? 0
                : overrules(request.compact_weights, placement.compact_weights)) +
           overrules(request.optimizer, homes.optimizer) +
           overrules(request.weights, homes.weights) +
           overrules(request.activations, homes.activations) +
           (homes.uses(Tier::disk) && !request.has_disk ? 1 : 0);
  };
  std::vector<int> sizes =
      hopeful_row_ranks({.has_disk = true, .expert_ranks = request.expert_ranks});
  // First come the fewest that leave no rank idle, and then those that leave the fewest.
  const auto enough = std::ranges::find_if(
      sizes, [&](int ranks) { return ranks * micro_batches_ >= resources_.ranks; });
  std::reverse(sizes.begin(), enough);
  std::rotate(sizes.begin(), enough, sizes.end());
  if (request.row_ranks && !sizes.empty()) sizes.insert(sizes.begin(), request.row_ranks.value());
  std::vector<Placement> all;
  for (const std::optional<Index>& wave : {request.wave, {}}) {
    for (LayoutRequest freer :
         {LayoutRequest{request.zero, request.shard_size, wave}, LayoutRequest{.wave = wave}}) {
      freer.has_disk = true;
      freer.expert_ranks = request.expert_ranks;
      freer.save_buffer_bytes = request.save_buffer_bytes;
      for (const int ranks : sizes) {
        freer.row_ranks = ranks;
        std::ranges::copy(candidates(freer), std::back_inserter(all));
      }
    }
  }
  std::ranges::stable_sort(all, {}, changes);
  for (const Placement& placement : all) {
    if (Plan plan = assess(placement); plan.fits()) return plan;
  }
  return std::nullopt;
}

}  // namespace lockstep
