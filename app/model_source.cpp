#include "app/model_source.hpp"

#include <fmt/core.h>

#include "io/model_folder.hpp"

namespace lockstep {
namespace {

bool has_classifier(const Json& config) {
  const std::vector<std::string> classes = Config(config).texts("architectures");
  return !classes.empty() && classes.front().ends_with("ForSequenceClassification");
}

Model build_for(const Recipe& recipe, const Path& folder, const Json& config, Index labels,
                bool has_trained_head) {
  return reading_json(folder / "config.json", [&] {
    return build_model(config, {recipe.task, labels, has_trained_head, recipe.drops, recipe.lora});
  });
}

}  // namespace

ModelFolder ModelFolder::read(Recipe& recipe) {
  Path folder = find_model(recipe.model);
  Json config = read_json_object(folder / "config.json");
  const bool has_trained_head =
      reading_json(folder / "config.json", [&] { return has_classifier(config); });
  Model model = build_for(recipe, folder, config, 2, has_trained_head);
  if (recipe.seq_len == 0) recipe.seq_len = std::clamp<Index>(model.max_positions, 2, 2048);
  if (model.has_position_limit && recipe.seq_len > model.max_positions) {
    throw InputError(
        fmt::format("--seq-len: expected at most the {} positions that {} has learned, found {}",
                    model.max_positions, recipe.model, recipe.seq_len));
  }
  return {std::move(folder), std::move(config), std::move(model), has_trained_head};
}

void ModelFolder::set_labels(const Recipe& recipe, const std::vector<std::string>& names) {
  if (recipe.task != Task::classify) return;
  model = build_for(recipe, path, config, std::ssize(names), has_trained_head);
  config["architectures"] = Json::array({model.class_name});
  config["id2label"] = config["label2id"] = Json::object();
  config.erase("num_labels");
  for (std::size_t label = 0; label < names.size(); ++label) {
    config["id2label"][std::to_string(label)] = names[label];
    config["label2id"][names[label]] = label;
  }
}

}  // namespace lockstep
