#include "model/architecture/architecture.hpp"

#include <stdexcept>
#include <utility>

#include "model/architecture/tensor_maker.hpp"
#include "model/parts/feed_forward.hpp"
#include "model/parts/self_attention.hpp"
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
    for (const BlockSpec& block : of_.blocks) add_block(block);
    add_head();
    make_.finish();
  }

 private:
  std::string module(const std::string& name) const { return prefix_ + name; }
  std::vector<std::string> modules(std::vector<std::string> names) const {
    for (std::string& name : names) name = module(name);
    return names;
  }
  std::optional<Norm> norm_if_named(const std::string& name, Index columns, const NormSpec& spec) {
    return name.empty() ? std::nullopt : std::optional(make_.norm(module(name), columns, spec));
  }
  Index embedding_width() const {
    return names_.embedding_projection.empty() ? of_.hidden : of_.embedding_width;
  }

  double product_operations(const std::vector<GroupId>& groups) const {
    double sum = 0;
    for (const GroupId group : groups) {
      for (const TensorId tensor : model_.groups[group]) {
        sum += OperationCount::of_product(model_.tensors[tensor]);
      }
    }
    return sum;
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
    parts.norm = norm_if_named(names_.embedding_norm, of_.hidden, of_.norm);
    parts.dropout = make_.dropout(of_.embedding_dropout);
    parts.factor = static_cast<float>(of_.embedding_factor);
    for (const GroupId group : make_.close_groups()) groups.push_back(group);
    model_.layers.push_back(std::make_unique<Embedding>(groups, parts));
    model_.unit_names.emplace_back("the embedding");
  }

  std::unique_ptr<Sublayer> sublayer(const AttentionSpec& spec, const BlockSpec& block) {
    const AttentionShape& shape = spec.shape;
    if (spec.rotates && of_.rotary.value().head_size() != shape.head_size) {
      throw std::logic_error(prefix_ + "attention has heads of another size than the rotary table");
    }
    BlockOperations& operations = model_.operations.blocks.back();
    operations.per_attended_key = 12.0 * static_cast<double>(shape.query_width());
    operations.mask = spec.mask;

    const std::vector<Index> widths =
        spec.query_key_value.size() == 1
            ? std::vector{shape.whole_width()}
            : std::vector{shape.query_width(), shape.key_width(), shape.key_width()};
    const auto head_norm = [&](const std::string& name, Index all_heads) {
      return norm_if_named(name, spec.norms_each_head ? shape.head_size : all_heads, block.norm);
    };
    return std::make_unique<SelfAttention>(
        AttentionParts{.shape = shape,
                       .projections = make_.projections(modules(spec.query_key_value), widths,
                                                        of_.hidden, spec.has_input_biases),
                       .is_grouped = spec.groups_by_key_head,
                       .query_norm = head_norm(spec.query_norm, shape.query_width()),
                       .key_norm = head_norm(spec.key_norm, shape.key_width()),
                       .clip = spec.clip,
                       .rotates = spec.rotates,
                       .score_factor = static_cast<float>(spec.score_factor),
                       .mask = spec.mask,
                       .dropout = make_.dropout(spec.dropout),
                       .output = make_.linear(module(spec.output), of_.hidden, shape.query_width(),
                                              spec.has_output_bias, of_.output_deviation_factor)});
  }

  std::unique_ptr<Sublayer> sublayer(const MlpSpec& spec, const BlockSpec& /*block*/) {
    const Index width = spec.width * (spec.activation ? spec.activation->inputs_per_output() : 2);
    const std::vector<Index> widths(spec.up.size(), width / std::ssize(spec.up));
    Projections up = make_.projections(modules(spec.up), widths, of_.hidden, spec.has_biases);
    const Linear down = make_.linear(module(spec.down), of_.hidden, spec.width, spec.has_biases,
                                     of_.output_deviation_factor);
    return std::make_unique<FeedForward>(std::move(up), spec.activation, down);
  }

  template <class Kinds>
  Residual residual(const BlockSpec& block, const std::string& norm, const Kinds& part,
                    double dropout) {
    return {block.norm_place, make_.norm(module(norm), of_.hidden, block.norm),
            std::visit([&](const auto& spec) { return sublayer(spec, block); }, part),
            make_.dropout(dropout)};
  }

  void add_block(const BlockSpec& block) {
    const std::size_t number = model_.operations.blocks.size();
    model_.unit_names.push_back(names_.base + names_.blocks + std::to_string(number));
    prefix_ = model_.unit_names.back() + ".";
    BlockOperations& operations = model_.operations.blocks.emplace_back();
    Residual mixer = residual(block, block.mixer_norm, block.mixer, block.mixer_dropout);
    Residual feed_forward =
        residual(block, block.feed_forward_norm, block.feed_forward, block.feed_forward_dropout);
    const std::vector<GroupId> groups = make_.close_groups();
    operations.per_token = product_operations(groups);
    model_.layers.push_back(
        std::make_unique<TransformerBlock>(groups, std::move(mixer), std::move(feed_forward)));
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
    HeadParts parts{of_.hidden, norm_if_named(names_.final_norm, of_.hidden, of_.norm)};
    if (of_.is_encoder() && choices_.has_own_pooler) {
      parts.inner = make_.new_pooler(module(names_.head_inner), width);
    } else if (!names_.head_inner.empty()) {
      parts.inner = make_.linear(module(names_.head_inner), width, of_.hidden, of_.is_encoder());
    }
    if (of_.is_encoder()) parts.activation = {Activation::tanh};

    const bool classifies = choices_.task == Task::classify;
    if (classifies) {
      parts.dropout = make_.dropout(of_.classifier_dropout);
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
    model_.operations.per_target = product_operations(groups);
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
  model.objective =
      classifies ? label_objective(choices.labels) : next_token_objective(model.vocabulary);
  model.classifies_by_last_token = classifies && !architecture.is_encoder();
  Assembly(model, architecture, choices).run();
  return model;
}

}  // namespace lockstep
