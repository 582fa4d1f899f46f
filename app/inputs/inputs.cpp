#include "app/inputs/inputs.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include <fmt/core.h>

#include "app/adapter/adapter_config.hpp"
#include "app/adapter/open_checkpoint.hpp"
#include "app/inputs/base_matrices.hpp"
#include "app/terminal/stop_signals.hpp"
#include "io/text/text.hpp"
#include "io/weights/model_folder.hpp"

namespace lockstep {

namespace {

/// The name of a head that the model's files have for another task than the recipe's, or nothing.
std::string foreign_head(const Json& config) {
  const std::string classes = field_of(config, "architectures").dump();
  if (classes.find("ForTokenClassification") != std::string::npos) return "classifier";
  return classes.find("ForQuestionAnswering") != std::string::npos ? "qa_outputs" : "";
}

std::shared_ptr<const OpenCheckpoint> saved_step_of(const Recipe& recipe) {
  return recipe.random_init ? nullptr : recipe.checkpoint_named(recipe.model);
}

std::optional<SafetensorsReader> open_weights(const Recipe& recipe, const ModelFolder& source) {
  if (recipe.random_init || saved_step_of(recipe)) return std::nullopt;
  SafetensorsReader weights(source.path);
  weights.expect_form(source.model.file_form);
  if (const std::string head = foreign_head(source.config); !head.empty())
    weights.leave_out(head + ".");
  return weights;
}

/// What an adapter holds whole need not fit the base model, whose vocabulary may be smaller.
void check_weights(const std::optional<SafetensorsReader>& weights, const Recipe& recipe,
                   const ModelFolder& source) {
  std::vector<TensorSpec> expected;
  std::vector<std::string> ignored = source.model.ignored_names;
  for (const TensorSpec& tensor : source.model.tensors) {
    if (!source.model.is_token_table(tensor)) {
      expected.push_back(tensor);
    } else if (recipe.lora.rank == 0 || tensor.frozen) {
      expected.emplace_back(tensor).shape.front() = source.new_rows.stored;
    } else {
      ignored.insert(ignored.end(), {tensor.name, tensor.tied_name});
      ignored.insert(ignored.end(), tensor.other_names.begin(), tensor.other_names.end());
    }
  }
  if (weights) weights->check(expected, ignored);
  if (const auto saved = saved_step_of(recipe)) saved->check(expected, ignored);
}

/// A head that has been trained needs the pooler that it was trained with.
bool starts_new_pooler(const Recipe& recipe, const ModelFolder& source,
                       const SafetensorsReader& weights) {
  if (!recipe.trains || source.has_trained_head || !recipe.adapter.empty()) return false;
  bool needs_one = false;
  for (const TensorSpec& tensor : source.model.tensors) {
    if (!is_pooler_module(module_of(tensor.name))) continue;
    if (weights.holds(tensor)) return false;
    needs_one = true;
  }
  return needs_one;
}

/// A label keeps the row that has its name, and the others take the remaining rows in order.
std::vector<Index> rows_by_label(const std::vector<std::string>& labels,
                                 const std::vector<std::string>& trained) {
  if (labels.size() != trained.size() || labels == trained) return {};
  std::vector<Index> free(trained.size());
  std::iota(free.begin(), free.end(), 0);
  std::vector<Index> rows(labels.size(), -1);
  const auto take_rows = [&](const auto& matches) {
    for (std::size_t label = 0; label < labels.size(); ++label) {
      if (rows[label] >= 0) continue;
      const auto row = std::ranges::find_if(
          free, [&](Index own) { return matches(labels[label], trained[own]); });
      if (row == free.end()) continue;
      rows[label] = *row;
      free.erase(row);
    }
  };
  take_rows(std::equal_to<>());
  take_rows([](const auto& one, const auto& other) {
    return in_lower_case(one) == in_lower_case(other);
  });
  take_rows([](const auto& /*one*/, const auto& /*other*/) { return true; });
  return rows;
}

struct OpenedModel {
  ModelFolder source;
  std::optional<SafetensorsReader> weights;
  std::vector<std::string> notes;
  std::vector<FrozenInput> frozen = {};
};

/// The recipe's model, with the labels that its adapter was trained on.
OpenedModel open_source(Recipe& recipe, const Slicing& slicing = {}) {
  ModelFolder source = ModelFolder::read(recipe, slicing);
  std::optional<SafetensorsReader> weights = open_weights(recipe, source);
  std::vector<std::string> notes = source.new_rows.describe(recipe);
  if (const std::string head = foreign_head(source.config); weights && !head.empty()) {
    notes.push_back(fmt::format("the layer {} in {} is for another task, and is left out", head,
                                source.path.string()));
  }
  if (weights && starts_new_pooler(recipe, source, *weights)) {
    source.has_own_pooler = true;
    notes.push_back(fmt::format("{} has no pooler, so a new one starts from random values",
                                source.path.string()));
  }
  if (!source.model.has_known_class && recipe.trains) {
    notes.push_back(
        fmt::format("transformers has no {}; docs/models.md shows how to load the export there",
                    source.model.class_name));
  }
  if (recipe.adapter_checkpoint)
    notes.push_back("the adapter is that of " + recipe.adapter_checkpoint->path().string());
  if (!recipe.adapter.empty()) {
    source.has_own_pooler =
        AdapterWeights(recipe.adapter, recipe.adapter_checkpoint).has_whole_pooler();
    const std::vector<std::string> labels =
        adapter_labels(recipe.adapter, recipe.adapter_checkpoint);
    if (!labels.empty()) source.set_labels(recipe, labels);
  }
  return {std::move(source), std::move(weights), std::move(notes)};
}

Inputs complete_inputs(Recipe recipe, OpenedModel opened, RecipeData data) {
  ModelFolder& source = opened.source;
  const std::vector<std::string> trained_labels =
      reading_json(source.path / "config.json", [&] { return classifier_labels(source.config); });
  source.follow_data(recipe);
  source.set_labels(recipe, data.label_names);
  recipe.choose_decayed(source.model.tensors);
  std::optional<AdapterWeights> adapter;
  if (!recipe.adapter.empty()) {
    adapter.emplace(recipe.adapter, recipe.adapter_checkpoint)
        .check(source.model, recipe.lora, source.new_rows.stored);
  }
  check_weights(opened.weights, recipe, source);
  source.settle_storage(recipe, opened.weights ? &*opened.weights : nullptr);
  add_starting_reference(recipe, source, opened.frozen);
  std::optional<StepSampling> sampling;
  if (recipe.samples()) sampling = StepSampling::of(recipe, source, &data);
  std::optional<PromptSet> prompt_set;
  if (recipe.generates) prompt_set = PromptSet::read(recipe, source, data);
  if (!recipe.trains && data.eval) data.train = std::exchange(data.eval, std::nullopt).value();
  Inputs inputs{std::move(recipe),
                std::move(source.path),
                std::move(source.config),
                std::move(source.model),
                std::move(opened.weights),
                std::move(adapter),
                std::move(data.train),
                std::move(data.eval),
                std::move(prompt_set),
                std::move(data.chat),
                rows_by_label(data.label_names, trained_labels),
                std::move(source.new_rows),
                std::move(opened.notes),
                std::move(opened.frozen),
                std::move(sampling)};
  inputs.saved_step = saved_step_of(inputs.recipe);
  require_trained_base(inputs);
  return inputs;
}

void read_or_draw(const Inputs& inputs, const TensorSpec& tensor, Index first,
                  std::span<float> values) {
  const auto& adapter = inputs.adapter;
  if (adapter && adapter->holds(tensor)) {
    adapter->read(tensor, first, values);
  } else if (inputs.checkpoint && inputs.checkpoint->holds(tensor)) {
    inputs.checkpoint->read(tensor, first, values);
  } else if (inputs.saved_step && inputs.saved_step->holds(tensor)) {
    inputs.saved_step->read(tensor, first, values);
  } else {
    draw_initial_values(tensor, inputs.recipe.seed, first, std::ssize(values), values.data());
  }
}

void take_adapters_rows(const Inputs& inputs, const TensorSpec& tensor, Index first,
                        std::span<float> values) {
  const auto& adapter = inputs.adapter;
  if (!adapter) return;
  const Model& model = inputs.model;
  const LoraSettings& lora = inputs.recipe.lora;
  for (const auto& [table, held] :
       {std::pair{model.embedding_table, &lora.embedding}, {model.head_table, &lora.head}}) {
    if (table >= 0 && tensor.name == model.tensors[table].name)
      adapter->replace_rows(tensor, held->tokens, first, values);
  }
}

/// As the files, the seed or the new tokens have it, before a classifier's rows are put in order.
void read_as_stored(const Inputs& inputs, const TensorSpec& tensor, Index first,
                    std::span<float> values) {
  const bool is_stored = inputs.checkpoint || inputs.holds(tensor);
  if (!is_stored || !inputs.model.is_token_table(tensor)) {
    read_or_draw(inputs, tensor, first, values);
  } else {
    inputs.new_rows.read(tensor, first, values, [&](Index from, std::span<float> stored) {
      throw_if_stopping();
      read_or_draw(inputs, tensor, from, stored);
    });
  }
  take_adapters_rows(inputs, tensor, first, values);
}

/// Part of a tensor whose rows are these `rows` of `source`.
template <class Number>
void read_chosen_rows(const Inputs& inputs, const TensorSpec& source,
                      const std::vector<Number>& rows, Index first, std::span<float> values) {
  const Index width = source.elements() / source.shape.front();
  while (!values.empty()) {
    const Index count = std::min(width - first % width, std::ssize(values));
    read_as_stored(inputs, source, rows[first / width] * width + first % width,
                   values.first(count));
    values = values.subspan(count);
    first += count;
  }
}

void read_in_stored_order(const Inputs& inputs, const TensorSpec& tensor, Index first,
                          std::span<float> values) {
  throw_if_stopping();
  const Model& model = inputs.model;
  for (const std::optional<TokenRows>* rows : {&model.embedding_rows, &model.head_rows}) {
    if (!*rows) continue;
    const TokenRows& own = rows->value();
    if (tensor.name == model.tensors[own.rows].name)
      return read_chosen_rows(inputs, model.tensors[own.table], own.tokens, first, values);
  }
  read_as_stored(inputs, tensor, first, values);
}

}  // namespace

Inputs Inputs::read(Recipe recipe, const Slicing& slicing) {
  OpenedModel opened = open_source(recipe, slicing);
  const ModelFolder& source = opened.source;
  // Reading data takes long, so only a classifier, whose head follows its labels, waits for that.
  if (!has_classifier_head(recipe.task)) check_weights(opened.weights, recipe, source);
  opened.frozen = read_named_models(recipe, opened.source, true);
  const bool needs_rows = !recipe.only_generates || recipe.eval_fraction > 0;
  RecipeData data = needs_rows ? RecipeData::read(recipe, source) : RecipeData{Dataset({}), {}};
  recipe.resolve_feedback(data.train.feedback());
  recipe.resolve_tokens(data.chat.unfamiliar);
  if (!recipe.labels.empty()) recipe.labels = data.label_names;
  recipe.format.encoding.date_matters = data.chat.encoding.date_matters;
  recipe.needs_closing = data.chat.closing.has_value();
  if (needs_rows) recipe.resolve_length(data.train.rows());
  Inputs inputs = complete_inputs(std::move(recipe), std::move(opened), std::move(data));
  // Its temporary folder has been read, and would mean nothing in a message.
  if (inputs.saved_step) inputs.model_folder = inputs.saved_step->path();
  return inputs;
}

Inputs Inputs::without_data(Recipe recipe, const std::vector<std::string>& labels,
                            const Slicing& slicing) {
  // Nothing trains or samples here, so the task's objective and frozen models are of no use.
  if (!has_classifier_head(recipe.task)) recipe.forget_task();
  OpenedModel opened = open_source(recipe, slicing);
  RecipeData data{Dataset({}), {}, labels, {recipe.format.encoding}};
  return complete_inputs(std::move(recipe), std::move(opened), std::move(data));
}

std::string Inputs::origin() const {
  if (recipe.adapter_checkpoint) return recipe.adapter_checkpoint->path();
  if (!recipe.adapter.empty()) return recipe.adapter;
  return saved_step ? saved_step->path() : model_folder;
}

bool Inputs::holds(const TensorSpec& tensor) const {
  return (adapter && adapter->holds(tensor)) || (checkpoint && checkpoint->holds(tensor)) ||
         (saved_step && saved_step->holds(tensor));
}

const FrozenInput* Inputs::frozen_model(ModelRole role) const {
  const auto found =
      std::ranges::find_if(frozen, [&](const FrozenInput& each) { return each.work.role == role; });
  return found == frozen.end() ? nullptr : &*found;
}

void Inputs::initial_weights(const TensorSpec& tensor, Index first, std::span<float> values) const {
  if (tensor.nf4) {
    return read_decoded(tensor,
                        std::bind_front(&Inputs::quantized_weights, this, std::cref(tensor)), first,
                        values);
  }
  const std::string module = module_of(tensor.name);
  if (!classifier_rows.empty() &&
      (module == "classifier" || module == "classifier.out_proj" || module == "score")) {
    return read_chosen_rows(*this, tensor, classifier_rows, first, values);
  }
  read_in_stored_order(*this, tensor, first, values);
}

void Inputs::quantized_weights(const TensorSpec& tensor, Index first,
                               std::span<Nf4Block> blocks) const {
  throw_if_stopping();
  if (checkpoint && checkpoint->nf4_type_of(tensor))
    return checkpoint->read_nf4(tensor, first, blocks);
  quantizer.encode(tensor, std::bind_front(read_or_draw, std::cref(*this), std::cref(tensor)),
                   first, blocks);
}

std::string Inputs::sample_of_weights() const {
  std::string sample;
  for (const TensorSpec& tensor : model.tensors) {
    // Their mean would make every rank read the whole table.
    if (!new_rows.tokens.empty() && is_token_rows(tensor)) continue;
    std::vector<float> values(std::min<Index>(tensor.elements(), 64));
    read_in_stored_order(*this, tensor, 0, values);
    sample.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  }
  return sample;
}

std::vector<BatchSize> Inputs::largest_batches() const {
  if (recipe.only_generates) return {};
  if (sampling) return {sampling->largest_batch()};
  const BatchLimit evaluated = recipe.evaluation_limit(*model.objective);
  std::vector<BatchSize> all{
      data.largest_batch(recipe.trains ? recipe.training_limit() : evaluated)};
  if (eval_data) all.push_back(eval_data->largest_batch(evaluated));
  return all;
}

DType Inputs::trained_dtype() const {
  return recipe.lora.rank > 0 ? DType::fp32 : recipe.precision;
}

}  // namespace lockstep
