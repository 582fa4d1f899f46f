#include "app/recipe/model_recipe.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "app/adapter/open_checkpoint.hpp"
#include "io/text/text.hpp"
#include "io/weights/hub_cache.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

std::vector<std::string> parse_spellings(const TypedValue& typed) {
  std::vector<std::string> spellings;
  std::set<std::string> seen;
  for (const std::string& text : typed.texts()) {
    in_context(typed.origin, [&] { require_utf8(text); });
    for (const std::string& spelling : split_at_commas(text)) {
      if (spelling.empty() || !seen.insert(spelling).second)
        typed.reject("different tokens with commas between them");
      spellings.push_back(spelling);
    }
  }
  return spellings;
}

std::string spellings_as_yaml(const std::vector<std::string>& spellings) {
  return text_as_yaml(fmt::to_string(fmt::join(spellings, ",")));
}

ValueType<Task> task_name() {
  ValueType<Task> type = value_types::choice<Task>({{"lm", Task::language_model},
                                                    {"classify", Task::classify},
                                                    {"dpo", Task::dpo},
                                                    {"reward", Task::reward},
                                                    {"distill", Task::distill},
                                                    {"grpo", Task::grpo}});
  type.parse = [parse = type.parse](const TypedValue& typed) {
    const std::string name = in_lower_case(typed.text());
    if (name == "ipo" || name == "simpo" || name == "orpo" || name == "kto")
      typed.reject("dpo, with --preference-loss " + name);
    return parse(typed);
  };
  return type;
}

}  // namespace

ValueType<std::string> model_folder_or_name() {
  ValueType<std::string> type = value_types::text("DIR");
  type.to_yaml = [](const std::string& name) {
    return text_as_yaml(is_directory(Path(name)) ? absolute(Path(name)).string() : name);
  };
  return type;
}

void ModelRecipe::declare_model(OptionList& list) {
  using namespace value_types;
  list.add("model", model, model_folder_or_name(),
           "Hugging Face folder, or the name of a model in the local hub cache; eval and generate "
           "also take a checkpoint or a run")
      .required()
      .also_for(Command::export_model)
      .compared_by_contents();
  list.add("init", random_init, choice<bool>({{"pretrained", false}, {"random", true}}),
           "random needs only config.json")
      .by_default("pretrained");
  list.add("quantize", quantizes, choice<bool>({{"none", false}, {"nf4", true}}),
           "How LoRA's frozen matrices are stored (none, or as the model or adapter has them)")
      .also_for(Command::export_model)
      .recorded_if(quantizes == true || has_quantized_source);
  list.add("add-tokens", added_tokens,
           ValueType<std::vector<std::string>>{"A,...", parse_spellings, spellings_as_yaml},
           "New special tokens; their rows start from the mean of the others");
  list.add("task", task, task_name(),
           "Predict next tokens or labels, or learn from preferences, a teacher or rewards")
      .by_default("lm")
      .omitted_at_default();
  list.add("dropout", drops, boolean(),
           "Train with the dropout that config.json asks for; post-training has none unless asked")
      .by_default("true")
      .omitted_at_default(!is_post_training(task));
  list.add("router-loss", router_loss, real(Range::not_negative),
           "The weight of a mixture's balance loss (as transformers would apply from config.json)");
  list.add("scored-token", skips_padding, choice<bool>({{"unpadded", true}, {"last", false}}),
           "A decoder classifies by its last token that is not padding, or by the last")
      .by_default("unpadded")
      .recorded_if(has_padding)
      .formerly("last", "task");
}

void ModelRecipe::settle_model(const Options& options, Command command) {
  checkpoints = options.checkpoints();
  // `eval --config run/recipe.yaml --model run/model` means the trained weights.
  if (!only_infers(command) || !options.on_command_line("model")) return;
  if (!options.on_command_line("init")) random_init = false;
  if (!options.on_command_line("quantize")) quantizes.reset();
}

// A run must find its models again when it resumes, and checkpoints are deleted.
std::shared_ptr<const OpenCheckpoint> ModelRecipe::checkpoint_named(const std::string& name) const {
  if (const auto found = checkpoints.find(name); found != checkpoints.end()) return found->second;
  if (name.empty() || !OpenCheckpoint::lies_in(name)) return nullptr;
  throw InputError(fmt::format(
      "{0} is a checkpoint, which only eval and generate take as a model; make a model of it with "
      "'lockstep export {0} --out DIR', or go on training it with --from",
      name));
}

Path ModelRecipe::find_folder() const {
  const auto checkpoint = checkpoint_named(model);
  return checkpoint ? checkpoint->files() : find_model(model, revision);
}

}  // namespace lockstep
