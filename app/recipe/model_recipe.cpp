#include "app/recipe/model_recipe.hpp"

#include <array>

#include "io/system/file.hpp"

namespace lockstep {

std::span<const OptionSpec> model_options() {
  using enum Section;
  static constexpr auto options = std::to_array<OptionSpec>({
      {"model", "DIR", recipe,
       "Hugging Face folder, or the name of a model in the local hub cache"},
      {"init", "pretrained|random", recipe, "random needs only config.json (pretrained)"},
      {"task", "lm|classify", recipe, "Predict next tokens, or a label for each example (lm)"},
      {"dropout", "BOOL", recipe, "Train with the dropout that config.json asks for (true)"},
      {"scored-token", "unpadded|last", recipe,
       "A decoder classifies by its last token that is not padding, or by the last (unpadded)"},
      {"adapter-brings", "all|weights", recipe,
       "Also use an adapter's tokenizer, template and base revision, or not (all)"},
      {"lora-tokens", "auto|none|ID,...", recipe,
       "Tokens whose embedding and head rows train with the adapter (those new to the model)"},
  });
  return options;
}

void ModelRecipe::read_model(const Options& options, Command command) {
  model = options.text("model");
  random_init = options.choice("init", {"pretrained", "random"}) == 1;
  // `eval --config run/recipe.yaml --model run/model` means the trained weights.
  if (only_infers(command) && options.on_command_line("model") &&
      !options.on_command_line("init")) {
    random_init = false;
  }
  task = static_cast<Task>(options.choice("task", {"lm", "classify"}));
  drops = options.flag("dropout", true);
  skips_padding = options.choice("scored-token", {"unpadded", "last"}) == 0;
}

void ModelRecipe::write_model(RecipeWriter& writer) const {
  writer.put_text("model", is_directory(Path(model)) ? absolute(Path(model)).string() : model);
  writer.put("init", random_init ? "random" : "pretrained");
  if (task == Task::classify) writer.put("task", "classify");
  if (!drops) writer.put("dropout", false);
  if (has_padding) writer.put("scored-token", skips_padding ? "unpadded" : "last");
}

}  // namespace lockstep
