#include <fmt/core.h>

#include "app/commands/commands.hpp"
#include "app/inputs/data_description.hpp"
#include "app/inputs/inputs.hpp"
#include "app/planning/forecast.hpp"
#include "app/planning/scale_limits.hpp"
#include "app/terminal/console.hpp"
#include "io/chat/text_encoder.hpp"
#include "parallel/comm/affinity.hpp"

namespace lockstep {

void run_plan(const Options& options) {
  const auto [ranks, typed_node_ranks, as_json] = options.read<PlanOptions>();
  const int node_ranks = typed_node_ranks.value_or(std::min(ranks, even_share_of_processors(1)));
  if (node_ranks > ranks)
    options.reject("ranks-per-node", fmt::format("a whole number from 1 to {}", ranks));
  const Layout layout =
      Layout::read(options, Command::plan, ranks, even_share_of_processors(node_ranks));
  Site site = Site::survey(layout, node_ranks, private_resident_bytes());

  Recipe recipe = Recipe::read(options, Command::plan);
  ModelFolder source = ModelFolder::read(recipe, layout.slicing());
  std::vector<FrozenInput> frozen = read_named_models(recipe, source, false);
  std::optional<RecipeData> data;
  try {
    if (!recipe.data.empty()) data = RecipeData::read(recipe, source);
  } catch (const InputError& error) {
    const bool config_alone = !has_tokenizer(source.path);
    if (!config_alone || strstr(error.what(), "tokenizer.json") == nullptr) throw;
    say("warning: with no tokenizer.json to measure the rows, all count as --seq-len long");
  }
  describe_files(recipe);
  if (data) {
    describe_mixture(data->train, recipe);
    recipe.resolve_tokens(data->chat.unfamiliar);
    recipe.resolve_feedback(data->train.feedback());
    source.follow_data(recipe);
    source.set_labels(recipe, data->label_names);
  }
  // A folder may hold nothing but its config.
  std::optional<SafetensorsReader> weights;
  if (recipe.has_quantized_source && !recipe.random_init &&
      SafetensorsReader::has_weights(source.path))
    weights.emplace(source.path).expect_form(source.model.file_form);
  source.settle_storage(recipe, weights ? &*weights : nullptr);
  add_starting_reference(recipe, source, frozen);
  if (data) recipe.resolve_length(data->train.rows());
  Demand demand = Demand::of(recipe, source.model, true, layout, data ? &data->train : nullptr,
                             data && data->eval ? &*data->eval : nullptr);
  demand.add_post_training(
      recipe, frozen,
      recipe.samples() ? std::optional(StepSampling::of(recipe, source, data ? &*data : nullptr))
                       : std::nullopt);
  if (recipe.generates) {
    demand.add_generation(data && data->eval ? PromptSet::read(recipe, source, *data).settings
                                             : GenerationSettings{.batch = recipe.generation_batch,
                                                                  .max_length = recipe.seq_len});
  }
  site.count_process(demand, layout);
  const RunPlan plan(demand, layout, site);

  std::vector<std::string> lines = plan.describe();
  for (const FrozenInput& model : frozen) lines.insert(lines.begin(), model.describe());
  lines.insert(lines.begin(), fmt::format("model: {} parameters in {}, up to {} tokens in a pass",
                                          source.model.parameter_count(), name_of(recipe.precision),
                                          demand.work.largest.tokens));
  nlohmann::ordered_json fields = plan.to_json();
  fields["limits"] = ScaleLimits::of(plan).to_json();
  if (plan.fits()) {
    const Forecast forecast(plan, recipe, data && !recipe.samples() ? &data->train : nullptr);
    std::ranges::copy(forecast.describe(), std::back_inserter(lines));
    fields["step"] = forecast.to_json();
  }
  if (as_json) lines = {fields.dump()};
  for (const std::string& line : lines) {
    if (!print_line(as_json ? line : printable(line)))
      throw Error("cannot write to standard output");
  }
  if (layout.has_gpu && !layout.budgets[Tier::device]) {
    say("warning: a plan does not see the GPU, so give its size with --device-memory");
  }
  const std::optional<std::string> warning = site.disk_warning(layout);
  if (warning && plan.placement().homes.uses(Tier::disk)) say("warning: " + *warning);
  plan.require_fit();
}

}  // namespace lockstep
