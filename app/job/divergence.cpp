#include "app/job/divergence.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace lockstep {
namespace {

struct BadValue {
  Index batch = 0;
  std::string what;
  bool is_weight = false;
};

/// The first of the first of `batches` that has one, whichever rank computes it.
std::optional<BadValue> find_bad_value(const Communicator& world, Engine& engine,
                                       std::span<const MicroBatch> step,
                                       std::span<const MicroBatch> batches, double loss_scale) {
  const int groups = world.size() / engine.placement().row_ranks;
  for (Index first = 0; first < std::ssize(batches); first += groups) {
    const Index own = first + engine.row_group();
    const std::vector<Reading> readings =
        engine.probe(step, own < std::ssize(batches) ? &batches[own] : nullptr, loss_scale, false);
    const auto bad = std::ranges::find(readings, false, &Reading::is_sound);
    const bool is_bad = bad != readings.end();
    const Index number = world.lowest(is_bad ? own : std::ssize(batches));
    if (number == std::ssize(batches)) continue;
    const auto finder = static_cast<int>(world.lowest(own == number ? world.rank() : world.size()));
    const bool has_found = finder == world.rank();
    return BadValue{number, world.broadcast(has_found ? bad->what : "", finder),
                    world.any(has_found && bad->is_weight)};
  }
  return std::nullopt;
}

}  // namespace

std::string describe_micro_batch(const Dataset& data, std::span<const MicroBatch> step,
                                 Index number) {
  constexpr std::size_t most = 16;
  std::vector<Index> examples = step[number].examples;
  // A pair or a group has several rows.
  examples.erase(std::unique(examples.begin(), examples.end()), examples.end());
  std::vector<std::string> origins;
  for (std::size_t i = 0; i < std::min(examples.size(), most); ++i) {
    origins.push_back(data.origin(examples[i]));
  }
  if (examples.size() > most) origins.push_back(fmt::format("{} more", examples.size() - most));
  return fmt::format("micro-batch {} of {} ({})", number + 1, step.size(),
                     fmt::join(origins, ", "));
}

Divergence diagnose(const Communicator& world, Engine& engine, const Dataset& data,
                    std::span<const MicroBatch> step, double loss_scale, const std::string& symptom,
                    bool rows_stand_alone) {
  const std::optional<BadValue> bad = find_bad_value(world, engine, step, step, loss_scale);
  if (!bad) {
    return {symptom + ". When the step was repeated all was finite, so suspect the hardware", true};
  }
  std::string message = fmt::format("{}. The first bad value is in {}, for {}", symptom, bad->what,
                                    describe_micro_batch(data, step, bad->batch));
  const MicroBatch& batch = step[bad->batch];
  if (rows_stand_alone && batch.examples.size() > 1) {
    std::vector<MicroBatch> rows;
    for (std::size_t row = 0; row < batch.examples.size(); ++row)
      rows.push_back(batch.only_row(row));
    const std::optional<BadValue> row = find_bad_value(world, engine, step, rows, loss_scale);
    message +=
        row ? "; the first row to give one alone is " + data.origin(batch.examples[row->batch])
            : "; no row gives one alone";
  }
  return {message, !bad->is_weight};
}

}  // namespace lockstep
