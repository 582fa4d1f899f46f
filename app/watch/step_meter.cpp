#include "app/watch/step_meter.hpp"

#include <fmt/core.h>

#include "app/terminal/console.hpp"
#include "app/watch/bottleneck.hpp"
#include "parallel/planning/peak_rate.hpp"

namespace lockstep {
namespace {

std::int64_t in_microseconds(double seconds) { return std::llround(seconds * 1e6); }

double to_places(double value, int places) {
  const double scale = std::pow(10, places);
  return std::round(value * scale) / scale;
}

}  // namespace

StepMeter::StepMeter(Job& job, std::optional<double> own_peak_teraflops) : job_(job) {
  std::optional<double> own_peak_flops;
  if (own_peak_teraflops) {
    own_peak_flops = 1e12 * *own_peak_teraflops;
  } else {
    own_peak_flops = Device::shares_host_memory()
                         ? cpu_peak_flops(job.cores())
                         : gpu_peak_flops(describe_tuned_kernels(), job.inputs().recipe.precision);
  }
  std::int64_t megaflops = std::llround(own_peak_flops.value_or(0) / 1e6);
  if (job.world().any(megaflops == 0)) return;
  job.world().sum({&megaflops, 1});
  peak_flops_ = 1e6 * static_cast<double>(megaflops);
}

Seconds StepMeter::held_up() const {
  Seconds all = job_.waits().causes();
  all[Spent::collectives] += Communicator::seconds_waited();
  return all.add(charged_);
}

void StepMeter::start() {
  held_up_before_ = held_up();
  lap_start_ = std::chrono::steady_clock::now();
}

void StepMeter::charge(Spent what, const std::function<void()>& action) {
  const Region region(spent_names[static_cast<std::size_t>(what)]);
  const Seconds before = held_up();
  const auto began = std::chrono::steady_clock::now();
  action();
  charged_.add(held_up().add(before, -1), -1)[what] += seconds_since(began);
}

StepMeter::Lap StepMeter::end_step(const TakenStep& step) {
  charged_[Spent::data] += step.seconds_reading;
  Lap lap{held_up().add(held_up_before_, -1), step.tokens, step.operations};
  lap.spent[Spent::compute] = seconds_since(lap_start_) - lap.spent.total();
  start();
  return lap;
}

nlohmann::ordered_json StepMeter::report(const Lap& lap) {
  const Communicator& world = job_.world();
  const std::int64_t ranks = world.size();
  std::array<std::int64_t, spent_names.size()> sums{};
  std::ranges::transform(lap.spent.values, sums.begin(), in_microseconds);
  world.sum(sums);
  Seconds mean;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    const std::int64_t microseconds = std::max<std::int64_t>(sums[i], 0) / ranks;
    mean.values[i] = static_cast<double>(microseconds) / 1e6;
  }
  // The last rank to arrive waits only for the transfers, and the others wait for it too.
  const std::int64_t least =
      world.lowest(in_microseconds(lap.spent[Spent::collectives]) * ranks + world.rank());
  const std::int64_t transferring = least / ranks;
  const double transfers = static_cast<double>(transferring) / 1e6;
  mean[Spent::slowest_rank] = to_places(mean[Spent::collectives] - transfers, 6);
  mean[Spent::collectives] = transfers;

  ++steps_;
  totals_.spent.add(mean);
  totals_.tokens += lap.tokens;
  totals_.operations += lap.operations;
  own_seconds_ += lap.spent.total() - lap.spent[Spent::collectives] - lap.spent[Spent::evaluation] -
                  lap.spent[Spent::checks];

  const double seconds = lap.spent.total();
  nlohmann::ordered_json figures{
      {"tokens_per_second", to_places(static_cast<double>(lap.tokens) / seconds, 2)},
      {"mfu", nullptr}};
  if (peak_flops_ > 0) figures["mfu"] = to_places(lap.operations / seconds / peak_flops_, 6);
  for (std::size_t i = 0; i < sums.size(); ++i) figures["time"][spent_names[i]] = mean.values[i];
  if (ranks > 1) figures["slowest"] = least % ranks;
  const Footprint& arenas = job_.engine().footprint();
  figures["memory"] = {{"device", arenas.total(Tier::device)},
                       {"host", -world.lowest(-peak_resident_bytes())},
                       {"disk", arenas.total(Tier::disk)}};
  return figures;
}

void StepMeter::summarise() const {
  if (steps_ == 0) return;
  const Inputs& inputs = job_.inputs();
  JobTimes times{totals_.spent,
                 {},
                 job_.engine().placement(),
                 job_.plan().demand().micro_batches,
                 !inputs.data.group_size(inputs.recipe.training_limit())};
  for (const std::string& text :
       job_.world().gather(Json{job_.engine().trained_tokens(), own_seconds_}.dump())) {
    const Json effort = Json::parse(text);
    const int rank = static_cast<int>(times.ranks.size());
    times.ranks.push_back({job_.hosts().describe({rank}), effort[0], effort[1]});
  }
  if (!job_.leads()) return;
  const double seconds = totals_.spent.total();
  const std::string utilisation =
      peak_flops_ > 0
          ? fmt::format(", {:.1f}% of the peak of {:.3g} TFLOP/s",
                        100 * totals_.operations / seconds / peak_flops_, peak_flops_ / 1e12)
          : "";
  say(fmt::format("{} step{} in {:.1f} s, {:.0f} tokens/s{}: {}", steps_, steps_ == 1 ? "" : "s",
                  seconds, static_cast<double>(totals_.tokens) / seconds, utilisation,
                  describe_shares(totals_.spent)));
  say(describe_bottleneck(times));
}

}  // namespace lockstep
