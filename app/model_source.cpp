#include "app/model_source.hpp"

#include "io/model_folder.hpp"

namespace lockstep {

ModelFolder ModelFolder::read(Recipe& recipe) {
  Path folder = find_model(recipe.model);
  Json config = read_json_object(folder / "config.json");
  Model model = reading_json(folder / "config.json", [&] { return build_model(config); });
  if (recipe.seq_len == 0) recipe.seq_len = std::clamp<Index>(model.max_positions, 2, 2048);
  return {std::move(folder), std::move(config), std::move(model)};
}

}  // namespace lockstep
