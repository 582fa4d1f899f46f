#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "app/commands/commands.hpp"
#include "app/compare/comparison.hpp"
#include "app/terminal/console.hpp"
#include "io/checkpoint/tensor_gaps.hpp"

namespace lockstep {
namespace {

using RunPair = std::array<RecordedRun, 2>;

/// The weights of both sides at one step, or why there are none.
struct WeightsFinding {
  Index step = 0;
  std::array<Path, 2> folders = {};
  std::optional<TensorGaps> gaps = {};
  std::string note = {};
};

bool has_lone_checkpoint(const RunPair& runs) {
  return std::ranges::count(runs, RecordedRun::Kind::checkpoint, &RecordedRun::kind) > 0;
}

std::optional<Path> weights_of_step(const RecordedRun& run, Index step) {
  if (run.checkpoints.contains(step)) return run.checkpoints.at(step);
  return run.model_step == step ? std::optional(run.path / "model") : std::nullopt;
}

/// The first checkpoints that both have from `step` on, and otherwise what they have with a model.
std::optional<Index> step_with_weights(const RunPair& runs, Index step) {
  for (const auto& checkpoint : runs[0].checkpoints) {
    if (checkpoint.first >= step && runs[1].checkpoints.contains(checkpoint.first))
      return checkpoint.first;
  }
  for (const RecordedRun& run : runs) {
    const Index last = run.model_step.value_or(-1);
    if (last >= step && weights_of_step(runs[0], last) && weights_of_step(runs[1], last))
      return last;
  }
  return std::nullopt;
}

std::string how_to_get_weights(const RunPair& runs, Index step) {
  std::vector<std::string> commands;
  for (const RecordedRun& run : runs) {
    if (run.checkpoints.contains(step)) continue;
    const Path& origin = run.jobs.front().origin;
    commands.push_back(fmt::format(
        "'lockstep train --config {}{} --out NEW{} --stop-after {}'",
        (run.path / "recipe.yaml").string(),
        origin.empty() ? "" : fmt::format(" --from {} --allow-recipe-change", origin.string()),
        commands.empty() ? "" : "2", step));
  }
  return fmt::format(
      "no tensors were compared, since the two have no checkpoint or model of one step "
      "from step {} on; get one with {}",
      step, fmt::join(commands, " and "));
}

WeightsFinding examine_weights(const RunPair& runs, const Comparison& comparison) {
  // A checkpoint that is named is read even if its manifest agrees, since its shards may not.
  const bool must_read = has_lone_checkpoint(runs);
  std::optional<Index> from = comparison.first_difference;
  if (!from && must_read) from = comparison.identical_through;
  if (!from) return {};
  const std::optional<Index> step = step_with_weights(runs, *from);
  if (!step)
    return {.note = comparison.first_difference
                        ? how_to_get_weights(runs, *from)
                        : "only digests were compared, since the run has no weights of that step"};
  WeightsFinding found{
      *step, {weights_of_step(runs[0], *step).value(), weights_of_step(runs[1], *step).value()}};
  try {
    const TensorGaps& gaps = found.gaps.emplace(compare_tensors(found.folders));
    if (gaps.dtypes[0] != DType::fp32 || gaps.dtypes[1] != DType::fp32) {
      found.note = fmt::format(
          "the weights are stored in {} and {}, so the gaps are those of rounded values",
          name_of(gaps.dtypes[0]), name_of(gaps.dtypes[1]));
    }
  } catch (const Error& error) {
    if (must_read) throw InputError(error.what());
    found.note = fmt::format("no tensors were compared: {}", error.what());
  }
  return found;
}

Json tensor_gap_as_json(const TensorGap& gap) {
  Json fields{{"name", gap.name}, {"state", gap.state}};
  if (gap.shapes[0] != gap.shapes[1]) {
    fields.update({{"shape_a", gap.shapes[0]}, {"shape_b", gap.shapes[1]}});
  } else {
    fields.update({{"shape", gap.shapes[0]},
                   {"differing", gap.differing},
                   {"largest_gap", gap.largest},
                   {"element", gap.element},
                   {"a", gap.values[0]},
                   {"b", gap.values[1]}});
  }
  return fields;
}

Json diff_as_json(const RunPair& runs, const Comparison& comparison, const WeightsFinding& weights,
                  bool is_same) {
  Json line{{"a", runs[0].name},
            {"b", runs[1].name},
            {"same", is_same},
            {"recipe", Json::array()},
            {"identical_through", nullptr},
            {"first_difference", nullptr},
            {"causes", Json::array()},
            {"tensors", nullptr}};
  for (const IdentityChange& change : comparison.changes) {
    line["recipe"].push_back(
        {{"part", change.part}, {"name", change.name}, {"a", change.before}, {"b", change.now}});
  }
  if (comparison.identical_through) line["identical_through"] = *comparison.identical_through;
  if (comparison.first_difference) line["first_difference"]["step"] = *comparison.first_difference;
  for (const Comparison::Field& field : comparison.fields) {
    line["first_difference"]["fields"].push_back(
        {{"name", field.name}, {"a", field.a}, {"b", field.b}});
  }
  for (const Comparison::Cause& cause : comparison.causes) line["causes"].push_back(cause.kind);
  if (!weights.gaps) return line;
  line["tensors"] = {{"step", weights.step},
                     {"a", weights.folders[0].string()},
                     {"b", weights.folders[1].string()},
                     {"compared", weights.gaps->compared},
                     {"differing", Json::array()}};
  for (const TensorGap& gap : weights.gaps->differing)
    line["tensors"]["differing"].push_back(tensor_gap_as_json(gap));
  return line;
}

void tell_of_tensors(const WeightsFinding& weights, TensorGaps gaps) {
  constexpr std::size_t most_told = 10;
  std::vector<TensorGap>& differing = gaps.differing;
  const std::string where = fmt::format("at step {}, in {} and {}", weights.step,
                                        weights.folders[0].string(), weights.folders[1].string());
  if (differing.empty()) return say(fmt::format("all {} tensors agree {}", gaps.compared, where));
  say(fmt::format("{} differ {}{}:",
                  differing.front().state == master_state
                      ? fmt::format("{} of {} tensors", differing.size(), gaps.compared)
                      : "the weights agree, but the optimizer's states",
                  where, differing.size() > most_told ? "; the largest gaps" : ""));
  std::ranges::stable_sort(differing, std::greater(), [](const TensorGap& gap) {
    return gap.shapes[0] == gap.shapes[1] ? gap.largest : INFINITY;
  });
  const auto shape_text = [](const std::vector<Index>& shape) {
    return shape.empty() ? "missing" : fmt::format("[{}]", fmt::join(shape, ", "));
  };
  for (const TensorGap& gap : std::span(differing).first(std::min(most_told, differing.size()))) {
    const std::string name =
        gap.state == master_state ? gap.name : fmt::format("{}/{}", gap.state, gap.name);
    say(gap.shapes[0] != gap.shapes[1]
            ? fmt::format("  {}: {} against {}", name, shape_text(gap.shapes[0]),
                          shape_text(gap.shapes[1]))
            : fmt::format(
                  "  {}: by up to {:.3g}, at element {} ({} against {}); elements that differ: {}",
                  name, gap.largest, gap.element, gap.values[0], gap.values[1], gap.differing));
  }
}

}  // namespace

ExitCode run_diff(const Options& options) {
  const std::vector<std::string>& paths = options.paths();
  if (paths.size() != 2) {
    throw InputError(fmt::format("expected two runs or checkpoints, found {}", paths.size()));
  }
  const RunPair runs{RecordedRun::read(paths[0]), RecordedRun::read(paths[1])};
  for (const RecordedRun& run : runs) {
    const bool lacks_digests =
        !run.metrics.steps().empty() && !run.metrics.digest(run.metrics.last_step());
    if (lacks_digests || run.kind == RecordedRun::Kind::trainer_state) {
      throw InputError(run.name +
                       ": expected a run or a checkpoint, found a log without digests; 'lockstep "
                       "report' can overlay it");
    }
    for (const std::string& warning : run.warnings) say("warning: " + warning);
  }
  Comparison comparison = Comparison::of(runs[0], runs[1]);
  const WeightsFinding weights = examine_weights(runs, comparison);
  const bool tensors_differ = weights.gaps && !weights.gaps->differing.empty();
  if (tensors_differ && !comparison.first_difference) {
    comparison.verdict =
        fmt::format("{} and {} have one digest at step {}, but tensors that differ", runs[0].name,
                    runs[1].name, weights.step);
  }
  const bool is_same = comparison.is_same() && !tensors_differ;

  say(comparison.verdict);
  for (const std::string& line : comparison.details) say(line);
  if (weights.gaps) tell_of_tensors(weights, *weights.gaps);
  if (!weights.note.empty()) say(weights.note);
  if (!print_line(with_printable_text(diff_as_json(runs, comparison, weights, is_same)).dump())) {
    throw Error("cannot write to standard output");
  }
  return is_same ? ExitCode::done : ExitCode::failed;
}

}  // namespace lockstep
