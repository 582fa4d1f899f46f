#include "app/inputs/class_labels.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "io/data/declared_classes.hpp"
#include "io/data/labels.hpp"

namespace lockstep {
namespace {

/// transformers takes an adapter's labels from its base model, so a trained head keeps their order.
std::vector<std::string> order_for_adapter(const std::vector<std::string>& given,
                                           std::vector<std::string> trained, const Dataset& train,
                                           bool has_declared) {
  if (given == trained || !std::ranges::is_permutation(given, trained)) return given;
  for (const SeenLabel& label : train.seen_labels()) {
    if (has_declared || find_class(label.name, given)) continue;
    throw InputError(
        fmt::format("--labels: an adapter must keep its model's order, {:.300}, so the data cannot "
                    "number them otherwise, as in {}",
                    fmt::to_string(fmt::join(trained, ",")), label.origin));
  }
  return trained;
}

/// Nothing lists the classes, so a label that is none must be told by its looks.
std::vector<std::string> labels_in_data(const Dataset& train, bool follows_first_release) {
  const std::vector<SeenLabel> seen = train.seen_labels();
  std::vector<std::string> names = sorted_labels(seen);
  refuse_stray_labels(seen);
  if (follows_first_release) return names;
  refuse_unlabelled_mark(seen);
  refuse_misspelt_labels(seen, [&] {
    Dataset numbered = train;
    numbered.set_labels(names);
    std::vector<Index> rows(names.size());
    for (Index example = 0; example < numbered.examples(); ++example) {
      ++rows[numbered.label_of(example)];
    }
    return rows;
  });
  return names;
}

std::vector<std::string> choose_labels(const Recipe& recipe, const ModelFolder& source,
                                       const Dataset& train,
                                       const std::vector<std::string>& declared) {
  std::vector<std::string> names =
      reading_json(source.path / "config.json", [&] { return classifier_labels(source.config); });
  if (!recipe.labels.empty()) {
    const bool begins_adapter =
        recipe.trains && recipe.lora.rank > 0 && !recipe.has_recorded_labels;
    return begins_adapter ? order_for_adapter(recipe.labels, names, train, !declared.empty())
                          : recipe.labels;
  }
  const bool has_other_classes = std::ranges::any_of(
      declared, [&](const std::string& name) { return !find_class(name, names); });
  if (has_other_classes && (recipe.trains || names.empty())) return declared;
  if (names.empty() && recipe.format.allows_no_label) {
    throw InputError(fmt::format(
        "--predictions: {} names no classes; expected a classifier, or an adapter with --labels",
        recipe.model));
  }
  if (names.empty()) names = labels_in_data(train, recipe.format.encoding.follows_first_release);
  if (names.size() > 1) return names;
  throw InputError(fmt::format("--task classify: the only label is \"{}\"; name all with --labels",
                               names.at(0)));
}

}  // namespace

std::vector<std::string> assign_classes(const Recipe& recipe, const ModelFolder& source,
                                        Dataset& train, std::optional<Dataset>& eval) {
  const std::vector<std::string> declared = declared_classes(recipe.data, recipe.format);
  std::vector<std::string> names = choose_labels(recipe, source, train, declared);
  train.set_labels(names, declared, recipe.format.allows_no_label);
  if (!eval) return names;
  const std::vector<std::string> own = declared_classes(recipe.eval_data, recipe.format);
  eval.value().set_labels(names, own.empty() ? declared : own);
  return names;
}

}  // namespace lockstep
