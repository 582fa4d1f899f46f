#include "app/planning/forecast.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/planning/rate_options.hpp"
#include "app/terminal/console.hpp"
#include "parallel/comm/affinity.hpp"
#include "parallel/engine/dealing.hpp"
#include "parallel/planning/rate_meter.hpp"

namespace lockstep {
namespace {

struct MeanStep {
  PassLoad busiest_rank = {};  ///< All its micro-batches together.
  double tokens = 0;
};

MeanStep mean_of_first_steps(const RunPlan& plan, const Recipe& recipe, const Dataset& data) {
  constexpr Index most_steps = 32;
  constexpr double enough_tokens = 1e6;
  const Model& model = plan.work().model;
  const auto operations = [&](const PassLoad& load) {
    return load.block_operations(model) + load.head_operations(model);
  };
  DataOrder order = data.order(recipe.global_batch, recipe.shuffle, recipe.seed);
  const Index full_steps = std::clamp<Index>(data.rows() / recipe.global_batch, 1, most_steps);
  MeanStep sum;
  Index steps = 0;
  while (steps < full_steps && sum.tokens < enough_tokens) {
    const std::vector<MicroBatch> batches =
        data.micro_batches(order.rows_of(++steps), recipe.training_limit());
    PassLoad busiest;
    for (const std::vector<Index>& hand : deal(batches, plan.row_groups())) {
      PassLoad load;
      for (const Index number : hand) load.add(PassLoad::of(model, batches[number]));
      if (operations(load) > operations(busiest)) busiest = load;
      sum.tokens += load.tokens;
    }
    sum.busiest_rank.add(busiest);
  }
  MeanStep mean{.tokens = sum.tokens / static_cast<double>(steps)};
  mean.busiest_rank.add(sum.busiest_rank, 1 / static_cast<double>(steps));
  return mean;
}

/// For a model too wide to sample. Wider products run at much the same rate.
Model stand_in_model() {
  return build_model({{"model_type", "llama"},
                      {"hidden_size", 1152},
                      {"intermediate_size", 3072},
                      {"num_hidden_layers", 1},
                      {"num_attention_heads", 9},
                      {"vocab_size", 256}});
}

std::string with_digits(double value, int digits) {
  return value >= 100 ? fmt::format("{:.0f}", value) : fmt::format("{:.{}g}", value, digits);
}

/// A run would create the folder, and a plan must not.
Path folder_or_parent(const Path& folder) {
  return is_present(folder) ? folder : (folder / "..").lexically_normal();
}

}  // namespace

Forecast::Forecast(const RunPlan& plan, const Recipe& recipe, const Dataset* data)
    : given_(plan.resources().rates), resources_(plan.resources()), homes_(plan.placement().homes) {
  const Demand& demand = plan.demand();
  PassLoad pass = demand.mean_pass;
  step_tokens_ = static_cast<double>(recipe.global_batch * recipe.seq_len);
  if (data != nullptr) {
    const MeanStep mean = mean_of_first_steps(plan, recipe, *data);
    step_tokens_ = mean.tokens;
    pass = {};
    pass.add(mean.busiest_rank,
             1 / static_cast<double>(ceil_div(demand.micro_batches, plan.row_groups())));
  }
  if (!resources_.has_gpu && Device::shares_host_memory()) {
    try {
      measure(plan, pass);
    } catch (const std::exception& error) {
      say(fmt::format("warning: a rate is assumed, since measuring it failed: {}", error.what()));
    }
  }
  const Planner planner(demand.work, demand.micro_batches, resources_, pass);
  time_ = planner.step_time(plan.placement());
  for (const Rate rate : all_rates) rates_[rate] = planner.cost_model().rate(rate);
}

void Forecast::measure(const RunPlan& plan, const PassLoad& pass) {
  KnownRates& rates = resources_.rates;
  const bool needs_disk = matters(Rate::disk) && !rates[Rate::disk];
  if (rates[Rate::memory] && rates[Rate::compute] && !needs_disk) return;
  const Workload& work = plan.work();
  const RateMeter meter(resources_, even_share_of_processors(1));
  if (!rates[Rate::memory]) rates[Rate::memory] = meter.memory(work.model);
  const auto compute_rate = [&](const Model& model) {
    return meter.compute(model, work.dtype, pass, rates[Rate::memory].value());
  };
  if (!rates[Rate::compute]) {
    rates[Rate::compute] =
        RateMeter::can_run(work.model) ? compute_rate(work.model) : compute_rate(stand_in_model());
  }
  if (needs_disk) rates[Rate::disk] = meter.disk(folder_or_parent(plan.offload_folder()));
}

bool Forecast::matters(Rate rate) const {
  if (rate == Rate::copy) return homes_.offloads();
  if (rate == Rate::local_link) return resources_.ranks > 1;
  if (rate == Rate::link) return resources_.ranks > resources_.node_ranks();
  return rate != Rate::disk || homes_.uses(Tier::disk);
}

const char* Forecast::source_of(Rate rate) const {
  if (given_[rate]) return "given";
  if (resources_.rates[rate]) return "measured";
  const bool is_by_cores = !resources_.has_gpu && (rate == Rate::copy || rate == Rate::local_link);
  return is_by_cores ? "derived" : "assumed";
}

const char* Forecast::largest_part() const {
  return cost_names[std::ranges::max_element(time_.parts) - time_.parts.begin()];
}

std::vector<std::string> Forecast::describe() const {
  const auto in_words = [](std::string name) {
    std::ranges::replace(name, '_', ' ');
    return name;
  };
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < cost_names.size(); ++i) {
    if (time_.parts[i] == 0) continue;
    parts.push_back(
        fmt::format("{} {} s", in_words(cost_names[i]), with_digits(time_.parts[i], 3)));
  }
  std::vector<std::string> rates;
  for (const Rate rate : all_rates) {
    if (!matters(rate)) continue;
    const auto& [name, unit, per_unit, where] = option_of(rate);
    rates.push_back(
        fmt::format("--{} {:.4g} {} ({})", name, rates_[rate] / per_unit, unit, source_of(rate)));
  }
  return {fmt::format("predicted step: {} s, {:.0f} tokens/s: {}; the largest part is {}",
                      with_digits(time_.total(), 4), step_tokens_ / time_.total(),
                      fmt::join(parts, ", "), in_words(largest_part())),
          fmt::format("rates per rank, with {} on a node: {}", resources_.node_ranks(),
                      fmt::join(rates, ", "))};
}

nlohmann::ordered_json Forecast::to_json() const {
  nlohmann::ordered_json step{{"seconds", time_.total()},
                              {"tokens_per_second", step_tokens_ / time_.total()},
                              {"largest_part", largest_part()}};
  for (std::size_t i = 0; i < cost_names.size(); ++i) step["parts"][cost_names[i]] = time_.parts[i];
  for (const Rate rate : all_rates) {
    if (!matters(rate)) continue;
    const RateOption& option = option_of(rate);
    std::string name = option.name;
    std::ranges::replace(name, '-', '_');
    step["rates"][name] = {{"value", rates_[rate] / option.per_unit}, {"source", source_of(rate)}};
  }
  return step;
}

}  // namespace lockstep
