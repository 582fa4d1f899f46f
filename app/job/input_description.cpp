#include "app/job/input_description.hpp"

#include <fmt/core.h>

#include "app/inputs/data_description.hpp"
#include "app/inputs/show_rows.hpp"
#include "app/terminal/console.hpp"
#include "app/terminal/figures.hpp"
#include "model/kernels/kernels.hpp"
#include "parallel/engine/trained_tensors.hpp"

namespace lockstep {
namespace {

struct ParameterCounts {
  Index all;
  Index trained;
  Index quantized = 0;

  explicit ParameterCounts(const Model& model)
      : all(model.parameter_count()), trained(count_elements(trained_tensors(model.tensors))) {
    for (const TensorSpec& tensor : model.tensors) quantized += tensor.nf4 ? tensor.elements() : 0;
  }
};

void describe_model_exactly(const Inputs& inputs, bool trains) {
  const ParameterCounts counts(inputs.model);
  say(fmt::format("model: {} parameters from {}, in {}; kernels: {}", counts.all,
                  inputs.recipe.random_init ? "random values" : inputs.model_folder.string(),
                  name_of(inputs.recipe.precision), describe_tuned_kernels()));
  if (trains && counts.trained < counts.all)
    say(fmt::format("{} parameters are trained, and the others are frozen", counts.trained));
  if (counts.quantized > 0)
    say(fmt::format("{} parameters are stored in 4 bits, as NF4", counts.quantized));
}

void describe_model_briefly(const Inputs& inputs, bool trains) {
  const ParameterCounts counts(inputs.model);
  const auto rounded = [](Index count) { return rounded_count(static_cast<double>(count)); };
  say(fmt::format("model: {}{}, in {}", inputs.recipe.random_init ? "random values for " : "",
                  inputs.recipe.model, name_of(inputs.recipe.precision)));
  if (inputs.adapter && !inputs.recipe.adapter_checkpoint) say("adapter: " + inputs.origin());
  std::string text = "parameters: " + rounded(counts.all);
  if (trains && counts.trained == counts.all) text += ", all trained";
  if (trains && counts.trained < counts.all) {
    text += fmt::format(", of which {} are trained and {} frozen", rounded(counts.trained),
                        rounded(counts.all - counts.trained));
  }
  if (counts.quantized > 0) text += fmt::format("; {} are in NF4", rounded(counts.quantized));
  say(text);
}

}  // namespace

void describe_inputs(const Inputs& inputs, Command command) {
  const Recipe& recipe = inputs.recipe;
  const bool trains = command == Command::train;
  prints_for_people() ? describe_model_briefly(inputs, trains)
                      : describe_model_exactly(inputs, trains);
  for (const std::string& note : inputs.notes) say(note);
  for (const FrozenInput& frozen : inputs.frozen) {
    say(frozen.describe());
    if (command == Command::eval && !frozen.source)
      say("warning: with no --reference the model is compared with itself, so every margin is 0");
  }
  describe_files(recipe);
  if (!recipe.only_generates) describe_data("data", inputs.data, recipe, inputs.model);
  if (inputs.eval_data) {
    describe_data("evaluation data", *inputs.eval_data, recipe, inputs.model);
    describe_overlap(inputs.data, *inputs.eval_data, recipe);
  }
  if (!trains) return;
  describe_chat_tokens(inputs.chat, recipe);
  describe_first_example(inputs);
}

}  // namespace lockstep
