#include <fmt/format.h>

#include "model/architecture/architecture.hpp"

#include <cmath>
#include <set>
#include <stdexcept>
#include <utility>

#include "model/architecture/block_maker.hpp"
#include "model/core/errors.hpp"
#include "model/units/embedding.hpp"
#include "model/units/logit_head.hpp"

namespace lockstep {
namespace {

/// Makes parts in the order of the forward pass, which numbers the sites of dropout.
class Assembly {
 public:
  Assembly(Model& model, const Architecture& architecture, const ModelChoices& choices)
      : model_(model),
        of_(architecture),
        names_(architecture.names),
        choices_(choices),
        make_(model, architecture, choices) {}

  void run() {
    add_embedding();
    BlockMaker blocks(model_, of_, choices_.slicing, make_);
    for (Index number = 0; number < std::ssize(of_.blocks); ++number) blocks.add(number);
    add_head();
    make_.finish();
  }

 private:
  std::string module(const std::string& name) const { return names_.base + name; }
  std::optional<Norm> norm_if_named(const std::string& name, Index columns, const NormSpec& spec) {
    return name.empty() ? std::nullopt : std::optional(make_.norm(module(name), columns, spec));
  }
  Index embedding_width() const {
    return names_.embedding_projection.empty() ? of_.hidden : of_.embedding_width;
  }

  PerLayerInputs per_layer_inputs() {
    const Index width = of_.per_layer_width;
    const Index all = model_.shared_columns = width * std::ssize(of_.blocks);
    // The projection's factor of 1 / sqrt(hidden) only changes what the norm's epsilon is worth.
    const NormSpec norm{of_.norm.kind, of_.norm.epsilon * static_cast<double>(of_.hidden)};
    return {make_.table(module("embed_tokens_per_layer"), of_.per_layer_vocabulary, all,
                        of_.padding_token),
            static_cast<float>(std::sqrt(width)), of_.padding_token,
            make_.linear(module("per_layer_model_projection"), all, of_.hidden, false),
            make_.norm(module("per_layer_projection_norm"), width, norm)};
  }

  void add_embedding() {
    const HeldTable& held = choices_.lora.embedding;
    const TensorId tokens = model_.embedding_table =
        make_.token_table(module(names_.tokens), embedding_width(), held, of_.padding_token);
    if (of_.is_tied) model_.tensors[tokens].tied_name = "lm_head.weight";
    model_.embedding_rows = make_.token_rows(tokens, held);
    // A tied head fetches these groups too, so they hold nothing else.
    std::vector<GroupId> groups = token_groups_ = make_.close_groups();

    EmbeddingParts parts{tokens, of_.padding_token, of_.hidden};
    parts.trained_rows = model_.embedding_rows;
    if (!names_.embedding_projection.empty()) {
      parts.projection =
          make_.linear(module(names_.embedding_projection), of_.hidden, embedding_width(), false);
    }
    if (!names_.positions.empty()) {
      model_.first_position_row = static_cast<std::int32_t>(of_.first_position_row);
      if (of_.padding_has_no_position)
        parts.padding_position = model_.positionless_token = of_.padding_token;
      parts.positions =
          make_.table(module(names_.positions), of_.first_position_row + of_.max_positions,
                      of_.hidden, parts.padding_position);
    }
    if (!names_.token_types.empty())
      parts.types = make_.table(module(names_.token_types), of_.token_types, of_.hidden);
    parts.norm = norm_if_named(names_.embedding_norm, of_.hidden, of_.norm);
    parts.dropout = make_.dropout(of_.embedding_dropout);
    parts.factor = static_cast<float>(of_.embedding_factor);
    if (of_.per_layer_width > 0) parts.per_layer = per_layer_inputs();
    for (const GroupId group : make_.close_groups()) groups.push_back(group);
    model_.layers.push_back(std::make_unique<Embedding>(groups, parts));
    model_.unit_names.emplace_back("the embedding");
  }

  void mask_dummy_tokens(HeadParts& parts) {
    std::set<Token> masked(choices_.masked_tokens.begin(), choices_.masked_tokens.end());
    for (const auto& [first, last] : of_.dummy_tokens) {
      for (Token token = first; token <= last && token < of_.vocabulary; ++token)
        masked.insert(token);
    }
    for (const Token token : masked) {
      if (token >= of_.vocabulary) break;
      if (!masked.contains(token - 1)) parts.masked.emplace_back(token, 0);
      ++parts.masked.back().second;
      model_.forbidden_targets.push_back(token);
    }
  }

  /// As in PEFT, an adapter that holds its own version of one of two tied tables parts them.
  void make_head_table() {
    const LoraSettings& lora = choices_.lora;
    const bool holds_a_copy = (lora.embedding.is_whole || lora.head.is_whole) && !lora.keeps_tied;
    if (of_.is_tied && !holds_a_copy && lora.head.tokens.empty()) {
      model_.head_table = model_.embedding_table;
      model_.head_rows = model_.embedding_rows;
      return;
    }
    model_.head_table = make_.token_table("lm_head", embedding_width(), lora.head);
    model_.head_rows = make_.token_rows(model_.head_table, lora.head);
    if (!of_.is_tied) return;
    TensorSpec& embedding = model_.tensors[model_.embedding_table];
    std::vector<std::string>& sources = model_.tensors[model_.head_table].other_names =
        embedding.other_names;
    sources.push_back(embedding.name);
    embedding.other_names.push_back(std::exchange(embedding.tied_name, ""));
  }

  void add_head() {
    const Index width = embedding_width();
    HeadParts parts{of_.hidden, norm_if_named(names_.final_norm, of_.hidden, of_.norm)};
    if (!names_.classifier_inner.empty()) {
      parts.inner_dropout = make_.dropout(of_.classifier_dropout);
      parts.inner = make_.classifier(names_.classifier_inner, width, width, true);
    } else if (of_.is_encoder() && choices_.has_own_pooler) {
      parts.inner = make_.new_pooler(module(names_.head_inner), width);
    } else if (!names_.head_inner.empty()) {
      parts.inner = make_.linear(module(names_.head_inner), width, of_.hidden, of_.is_encoder());
    }
    if (of_.is_encoder()) parts.activation = {Activation::tanh};

    const bool classifies = has_classifier_head(choices_.task);
    if (classifies) {
      parts.dropout = make_.dropout(of_.classifier_dropout);
      parts.projection =
          make_.classifier(names_.classifier, choices_.labels, width, of_.is_encoder());
      model_.ignored_names.emplace_back("lm_head.*");
      for (const FileForm::Renaming& renaming : of_.file_form.renamings) {
        if (renaming.in_model == "lm_head.")
          model_.ignored_names.push_back(renaming.in_files + "*");
      }
    } else {
      parts.factor = static_cast<float>(of_.logit_factor);
      make_head_table();
      parts.projection = {model_.head_table, of_.vocabulary, width,
                          model_.tensors[model_.head_table].frozen};
      parts.trained_rows = model_.head_rows;
      if (of_.logit_cap > 0) parts.cap = {Activation::soft_cap, static_cast<float>(of_.logit_cap)};
      mask_dummy_tokens(parts);
    }
    std::vector<GroupId> groups = make_.close_groups();
    if (model_.head_table == model_.embedding_table) {
      groups.insert(groups.end(), token_groups_.begin(), token_groups_.end());
    }
    model_.operations.per_target = make_.product_operations(groups);
    model_.head = std::make_unique<LogitHead>(groups, std::move(parts));
    model_.unit_names.emplace_back("the head");
  }

  Model& model_;
  const Architecture& of_;
  const ModuleNames& names_;
  const ModelChoices& choices_;
  TensorMaker make_;

  std::vector<GroupId> token_groups_;
};

bool only_attends_backwards(const Architecture& architecture) {
  return std::ranges::all_of(architecture.blocks, [](const BlockSpec& block) {
    const auto* attention = std::get_if<AttentionSpec>(&block.mixer);
    return attention != nullptr && attention->mask.is_causal;
  });
}

std::unique_ptr<Objective> objective_for(const ModelChoices& choices, Index vocabulary) {
  if (is_post_training(choices.post.task)) return post_training_objective(choices.post);
  if (has_classifier_head(choices.task)) return label_objective(choices.labels);
  return next_token_objective(vocabulary);
}

}  // namespace

Model assemble(const Architecture& architecture, const ModelChoices& choices) {
  const bool classifies = has_classifier_head(choices.task);
  Model model{architecture.hidden, architecture.vocabulary, architecture.max_positions,
              architecture.rotaries};
  model.file_form = architecture.file_form;
  model.ignored_names = architecture.ignored_names;
  model.has_position_limit = !architecture.names.positions.empty();
  model.stores_inputs_first = architecture.stores_inputs_first;
  model.class_name =
      architecture.family + (classifies ? architecture.classifier : architecture.language_model);
  model.has_known_class = !classifies || architecture.has_known_classifier;
  model.has_type_table = !architecture.names.token_types.empty();
  model.has_token_types = model.has_type_table && architecture.tells_texts_apart;
  // transformers' classifiers have no balance loss, and it would hide a first loss of ln 2.
  model.balance_weight = choices.balance_weight.value_or(
      choices.task == Task::language_model ? architecture.balance_weight : 0);
  // The balance loss counts every token of every row.
  model.shares_prefixes =
      choices.shares_prefixes && model.balance_weight == 0 && only_attends_backwards(architecture);
  model.objective = objective_for(choices, model.vocabulary);
  model.classifies_by_last_token = classifies && !architecture.is_encoder();
  Assembly(model, architecture, choices).run();
  if (!model.routing && choices.balance_weight > 0.0) {
    throw InputError(fmt::format("--router-loss needs a mixture of experts, and this {} has none",
                                 model.class_name));
  }
  return model;
}

}  // namespace lockstep
