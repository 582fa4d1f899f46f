#include "model/architecture.hpp"

#include <utility>

#include "model/embedding.hpp"
#include "model/logit_head.hpp"
#include "model/parts/feed_forward.hpp"
#include "model/tensor_maker.hpp"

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
    for (Index block = 0; block < of_.blocks; ++block) add_block(block);
    add_head();
    make_.finish();
    count_operations();
  }

 private:
  std::string module(const std::string& name) const { return prefix_ + name; }
  std::vector<std::string> modules(std::vector<std::string> names) const {
    for (std::string& name : names) name = module(name);
    return names;
  }
  std::optional<Norm> norm_if_named(const std::string& name, Index columns) {
    return name.empty() ? std::nullopt : std::optional(make_.norm(module(name), columns));
  }
  Index embedding_width() const {
    return names_.embedding_projection.empty() ? of_.hidden : of_.embedding_width;
  }

  void count_operations() {
    OperationCount& count = model_.operations;
    for (int unit = 1; unit < model_.unit_count(); ++unit) {
      double& sum = unit < std::ssize(model_.layers) ? count.per_token : count.per_target;
      for (const GroupId group : model_.unit(unit).groups()) {
        for (const TensorId tensor : model_.groups[group]) {
          sum += OperationCount::of_product(model_.tensors[tensor]);
        }
      }
    }
    count.per_attended_key = 12.0 * static_cast<double>(of_.heads.query_width());
  }

  void add_embedding() {
    prefix_ = names_.base;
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
      parts.first_position_row = of_.first_position_row;
      parts.positions = make_.table(module(names_.positions),
                                    of_.first_position_row + of_.max_positions, of_.hidden);
    }
    if (!names_.token_types.empty())
      parts.types = make_.table(module(names_.token_types), of_.token_types, of_.hidden);
    parts.norm = norm_if_named(names_.embedding_norm, of_.hidden);
    parts.dropout = make_.dropout(of_.dropout.embedding);
    parts.factor = static_cast<float>(of_.embedding_factor);
    for (const GroupId group : make_.close_groups()) groups.push_back(group);
    model_.layers.push_back(std::make_unique<Embedding>(groups, parts));
    model_.unit_names.emplace_back("the embedding");
  }

  std::unique_ptr<Transform> attention(Index block) {
    const AttentionShape& shape = of_.heads;
    const std::vector<Index> widths =
        names_.query_key_value.size() == 1
            ? std::vector{shape.whole_width()}
            : std::vector{shape.query_width(), shape.key_width(), shape.key_width()};
    const BlockAttention own = of_.attention(block);
    model_.operations.masks.push_back(own.mask);
    return std::make_unique<SelfAttention>(AttentionParts{
        .shape = shape,
        .projections = make_.projections(modules(names_.query_key_value), widths, of_.hidden,
                                         of_.biases.query_key_value),
        .is_grouped = of_.groups_by_key_head,
        .query_norm = norm_if_named(names_.query_norm,
                                    of_.norms_each_head ? shape.head_size : shape.query_width()),
        .key_norm = norm_if_named(names_.key_norm,
                                  of_.norms_each_head ? shape.head_size : shape.key_width()),
        .clip = of_.clip,
        .rotates = of_.rotary.has_value(),
        .score_factor = static_cast<float>(own.score_factor),
        .mask = own.mask,
        .dropout = make_.dropout(of_.dropout.probabilities),
        .output = make_.linear(module(names_.attention_output), of_.hidden, shape.query_width(),
                               of_.biases.attention_output, of_.output_deviation_factor)});
  }

  std::unique_ptr<Transform> feed_forward() {
    const Index width =
        of_.intermediate * (of_.activation ? of_.activation->inputs_per_output() : 2);
    const std::vector<Index> widths(names_.up.size(), width / std::ssize(names_.up));
    Projections up =
        make_.projections(modules(names_.up), widths, of_.hidden, of_.biases.feed_forward);
    const Linear down = make_.linear(module(names_.down), of_.hidden, of_.intermediate,
                                     of_.biases.feed_forward, of_.output_deviation_factor);
    return std::make_unique<FeedForward>(std::move(up), of_.activation, down);
  }

  void add_block(Index block) {
    model_.unit_names.push_back(names_.base + names_.blocks + std::to_string(block));
    prefix_ = model_.unit_names.back() + ".";
    Residual first{of_.norm_place, make_.norm(module(names_.attention_norm), of_.hidden),
                   attention(block), make_.dropout(of_.dropout.attention_output)};
    Residual second{of_.norm_place, make_.norm(module(names_.feed_forward_norm), of_.hidden),
                    feed_forward(), make_.dropout(of_.dropout.feed_forward)};
    model_.layers.push_back(
        std::make_unique<Block>(make_.close_groups(), std::move(first), std::move(second)));
  }

  void mask_dummy_tokens(HeadParts& parts) {
    for (const auto& [first, last] : of_.dummy_tokens) {
      const Index end = std::min<Index>(last + 1, of_.vocabulary);
      if (first < end) parts.masked.emplace_back(first, end - first);
      for (Token token = first; token < end; ++token) model_.forbidden_targets.push_back(token);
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
    prefix_ = names_.base;
    const Index width = embedding_width();
    HeadParts parts{of_.hidden, norm_if_named(names_.final_norm, of_.hidden)};
    if (!names_.head_inner.empty())
      parts.inner = make_.linear(module(names_.head_inner), width, of_.hidden, of_.is_encoder());
    if (of_.is_encoder()) parts.activation = {Activation::tanh};

    const bool classifies = choices_.task == Task::classify;
    if (classifies) {
      parts.dropout = make_.dropout(of_.dropout.classifier);
      parts.projection = make_.classifier(names_.classifier, width, of_.is_encoder());
      model_.ignored_names.emplace_back("lm_head.*");
    } else {
      parts.factor = static_cast<float>(of_.logit_factor);
      make_head_table();
      parts.projection = {model_.head_table, of_.vocabulary, width,
                          model_.tensors[model_.head_table].frozen};
      parts.trained_rows = model_.head_rows;
      mask_dummy_tokens(parts);
    }
    std::vector<GroupId> groups = make_.close_groups();
    if (model_.head_table == model_.embedding_table) {
      groups.insert(groups.end(), token_groups_.begin(), token_groups_.end());
    }
    model_.head = std::make_unique<LogitHead>(groups, std::move(parts));
    model_.unit_names.emplace_back("the head");
  }

  Model& model_;
  const Architecture& of_;
  const ModuleNames& names_;
  const ModelChoices& choices_;
  TensorMaker make_;
  std::string prefix_;
  std::vector<GroupId> token_groups_;
};

}  // namespace

Model assemble(const Architecture& architecture, const ModelChoices& choices) {
  const bool classifies = choices.task == Task::classify;
  Model model{architecture.hidden, architecture.vocabulary, architecture.max_positions,
              architecture.rotary};
  model.ignored_names = architecture.ignored_names;
  model.has_position_limit = !architecture.names.positions.empty();
  model.stores_inputs_first = architecture.stores_inputs_first;
  model.class_name = architecture.family +
                     (classifies ? "ForSequenceClassification" : architecture.language_model);
  model.has_token_types = !architecture.names.token_types.empty();
  model.classifies_by_last_token = classifies && !architecture.is_encoder();
  Assembly(model, architecture, choices).run();
  return model;
}

}  // namespace lockstep
