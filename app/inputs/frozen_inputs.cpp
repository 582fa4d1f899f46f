#include "app/inputs/frozen_inputs.hpp"

#include <fmt/core.h>

#include "app/inputs/inputs.hpp"
#include "io/examples/reading_ranks.hpp"
#include "io/tokenizer/tokenizer_files.hpp"
#include "parallel/engine/weight_storage.hpp"

namespace lockstep {
namespace {

/// A reward model's micro-batches take rows up to so many tokens.
constexpr Index scored_tokens = 2048;

Path tokenizer_folder_of(const Recipe& recipe, const Path& model_folder) {
  return recipe.format.encoding.tokenizer_in(model_folder);
}

class NamedModelReader {
 public:
  NamedModelReader(const Recipe& recipe, ModelFolder& policy, bool needs_weights)
      : recipe_(recipe), policy_(policy), needs_weights_(needs_weights) {}

  FrozenInput read(ModelRole role, const std::string& name) const {
    FrozenInput frozen{{role, nullptr}, nullptr};
    in_context(fmt::format("--{}", frozen.option()), [&] {
      const auto source = std::make_shared<Inputs>(open(role, name));
      if (role == ModelRole::reward_model) {
        adopt_reward_model(*source, frozen);
      } else {
        adopt_language_model(*source, frozen);
      }
      source->model.freeze(false);
      frozen.model = {source, &source->model};
      frozen.work.model = frozen.model.get();
      frozen.source = source;
    });
    return frozen;
  }

 private:
  Recipe recipe_of(ModelRole role, const std::string& name) const {
    Options options;
    options.set_checkpoints(recipe_.checkpoints);
    options.add("model", {name});
    options.add("dropout", {"false"});
    if (role == ModelRole::reward_model) options.add("task", {"reward"});
    if (recipe_.quantizes_frozen) options.add("quantize", {"nf4"});
    Recipe own = Recipe::read(options, Command::plan);
    own.trains = false;
    own.precision = recipe_.precision;
    own.seed = recipe_.seed;
    own.random_init = role == ModelRole::reference && recipe_.reference_is_random;
    const Path folder = own.find_folder();
    if (!needs_weights_ && !SafetensorsReader::has_weights(folder)) own.random_init = true;
    if (role == ModelRole::reward_model) return own;
    if (own.task != Task::language_model)
      throw InputError(fmt::format("expected a language model, but {} is a classifier", name));
    own.seq_len = recipe_.seq_len;
    own.shares_prefixes = role == ModelRole::reference && policy_.model.shares_prefixes;
    return own;
  }

  Inputs open(ModelRole role, const std::string& name) const {
    Recipe own = recipe_of(role, name);
    Recipe unread = own;
    const Model model = ModelFolder::read(unread).model;
    if (role == ModelRole::teacher) {
      own.masked_tokens = policy_.model.forbidden_targets;
      for (Index token = policy_.model.vocabulary; token < model.vocabulary; ++token)
        own.masked_tokens.push_back(static_cast<Token>(token));
    }
    return Inputs::without_data(std::move(own), {}, model.routing ? policy_.slicing : Slicing{});
  }

  bool have_tokenizers(const Inputs& other) const {
    return has_tokenizer(tokenizer_folder_of(recipe_, policy_.path)) &&
           has_tokenizer(tokenizer_folder_of(other.recipe, other.model_folder));
  }

  /// In words; empty if every id means the same to both.
  std::string difference_of_tokenizers(const Inputs& other) const {
    const Tokenizer own = read_tokenizer_files(tokenizer_folder_of(recipe_, policy_.path),
                                               policy_.path, recipe_.added_tokens)
                              .tokenizer;
    const Tokenizer theirs =
        read_tokenizer_files(tokenizer_folder_of(other.recipe, other.model_folder),
                             other.model_folder)
            .tokenizer;
    const auto shown = [](const std::string& spelling) {
      return spelling.empty() ? "no token" : excerpt(Json(spelling));
    };
    for (Token id = 0; id < std::max(own.size(), theirs.size()); ++id) {
      if (own.spelling_of(id) == theirs.spelling_of(id)) continue;
      return fmt::format("id {} is {} there and {} here", id, shown(theirs.spelling_of(id)),
                         shown(own.spelling_of(id)));
    }
    return "";
  }

  /// Tables may be padded to different sizes, if tokenizers show that the rest is the same.
  void require_same_vocabulary(const Inputs& other, bool may_be_padded) const {
    const Index theirs = other.model.vocabulary;
    const Index own = policy_.model.vocabulary;
    const ReadingRanks& ranks =
        recipe_.reading_ranks != nullptr ? *recipe_.reading_ranks : ReadingRanks::alone();
    const bool can_compare = have_tokenizers(other);
    std::string difference =
        can_compare ? ranks.from_first([&] { return difference_of_tokenizers(other); }) : "";
    if (difference.empty() && theirs != own && !(can_compare && may_be_padded))
      difference = fmt::format("it has {} tokens there and {} here", theirs, own);
    if (difference.empty()) return;
    throw InputError(
        fmt::format("{} has another vocabulary than --model: {}", other.recipe.model, difference));
  }

  void adopt_language_model(Inputs& source, FrozenInput& frozen) const {
    const bool teaches = frozen.work.role == ModelRole::teacher;
    require_same_vocabulary(source, teaches);
    source.model.objective = log_probability_objective(recipe_.post.temperature);
    if (!teaches) return;
    frozen.work.generates = recipe_.teacher_mix > 0;
    policy_.masked_tokens = source.model.forbidden_targets;
    for (Index token = source.model.vocabulary; token < policy_.model.vocabulary; ++token)
      policy_.masked_tokens.push_back(static_cast<Token>(token));
    policy_.rebuild(recipe_);
  }

  void adopt_reward_model(Inputs& source, FrozenInput& frozen) const {
    for (const TensorSpec& tensor : source.model.tensors) {
      const bool is_held = source.recipe.random_init || source.holds(tensor);
      if (is_held) continue;
      throw InputError(fmt::format("{} has no {}; expected a model that --task reward has trained",
                                   source.recipe.model, tensor.name));
    }
    frozen.reads_text = have_tokenizers(source);
    if (!frozen.reads_text) require_same_vocabulary(source, false);
    source.model.objective = output_objective();
    // Another tokenizer and template may need more tokens for the same text.
    const Index longest =
        std::min(source.model.max_positions, (frozen.reads_text ? 2 : 1) * recipe_.seq_len);
    const Index rows = std::min(recipe_.global_batch * recipe_.group_size, Head::most_logit_rows);
    frozen.work.largest = {rows, std::clamp(scored_tokens, longest, rows * longest), longest};
  }

  const Recipe& recipe_;
  ModelFolder& policy_;
  bool needs_weights_;
};

}  // namespace

const char* FrozenInput::option() const {
  return work.role == ModelRole::reward_model ? "reward-model" : name_of(work.role);
}

std::string FrozenInput::describe() const {
  if (source) {
    const bool is_quantized = std::ranges::any_of(
        model->tensors, [](const TensorSpec& tensor) { return tensor.nf4.has_value(); });
    return fmt::format("{}: {} parameters from {}{}", name_of(work.role), model->parameter_count(),
                       source->origin(), is_quantized ? ", with matrices in NF4" : "");
  }
  return work.borrows_frozen_weights
             ? "reference: the starting weights, which share the frozen ones with the model"
             : "reference: a copy of the starting weights";
}

std::vector<FrozenInput> read_named_models(const Recipe& recipe, ModelFolder& policy,
                                           bool needs_weights) {
  const NamedModelReader reader(recipe, policy, needs_weights);
  std::vector<FrozenInput> all;
  for (const auto& [role, name] : {std::pair{ModelRole::reference, recipe.reference},
                                   {ModelRole::teacher, recipe.teacher},
                                   {ModelRole::reward_model, recipe.reward_model}}) {
    if (!name.empty()) all.push_back(reader.read(role, name));
  }
  return all;
}

void add_starting_reference(const Recipe& recipe, const ModelFolder& policy,
                            std::vector<FrozenInput>& frozen) {
  if (!recipe.post.needs_reference() || !recipe.reference.empty()) return;
  const auto model = std::make_shared<Model>(policy.build(recipe));
  // With the same groups, its weights lie side by side where the policy's do.
  model->tensors = policy.model.tensors;
  group_by_storage(*model, recipe.optimization());
  const bool borrows = std::ranges::any_of(model->tensors, &TensorSpec::frozen);
  model->freeze(borrows);
  model->objective = log_probability_objective(recipe.post.temperature);
  frozen.insert(frozen.begin(), {{ModelRole::reference, model.get(), borrows, true}, model});
}

}  // namespace lockstep
