#include "app/inputs/class_labels.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "io/data/labels.hpp"

namespace lockstep {
namespace {

/// transformers takes an adapter's labels from its base model, so a trained head keeps their order.
std::vector<std::string> order_for_adapter(const std::vector<std::string>& given,
                                           std::vector<std::string> trained, const Dataset& train) {
  if (given == trained || !std::ranges::is_permutation(given, trained)) return given;
  for (const SeenLabel& label : train.seen_labels()) {
    if (std::ranges::count(given, label.name) > 0) continue;
    throw InputError(
        fmt::format("--labels: an adapter must keep its model's order, {:.300}, so the data cannot "
                    "number them otherwise, as in {}",
                    fmt::to_string(fmt::join(trained, ",")), label.origin));
  }
  return trained;
}

}  // namespace

std::vector<std::string> choose_labels(const Recipe& recipe, const ModelFolder& source,
                                       const Dataset& train) {
  std::vector<std::string> names =
      reading_json(source.path / "config.json", [&] { return classifier_labels(source.config); });
  if (!recipe.labels.empty()) {
    const bool begins_adapter =
        recipe.trains && recipe.lora.rank > 0 && !recipe.has_recorded_labels;
    return begins_adapter ? order_for_adapter(recipe.labels, names, train) : recipe.labels;
  }
  if (names.empty()) {
    refuse_stray_labels(train.seen_labels());
    names = sorted_labels(train.seen_labels());
  }
  if (names.size() > 1) return names;
  throw InputError(fmt::format("--task classify: the only label is \"{}\"; name all with --labels",
                               names.at(0)));
}

}  // namespace lockstep
