#include "app/adapter/adapter_weights.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/adapter/open_checkpoint.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

constexpr std::string_view peft_prefix = "base_model.model.";
constexpr std::string_view first_factor_suffix = ".lora_A.weight";

/// Where PEFT puts a whole table that also has trainable tokens.
constexpr std::string_view wrapped_suffix = ".token_adapter.base_layer.weight";
constexpr std::string_view token_rows_suffix = ".token_adapter.trainable_tokens_delta";

std::string last_part_of(const std::string& name) { return name.substr(name.rfind('.') + 1); }

TensorSpec held_rows(const TensorSpec& table, const std::vector<Token>& tokens) {
  return as_in_adapter({adapter_name(module_of(table.name)).append(token_rows_suffix),
                        {std::ssize(tokens), table.columns()},
                        true,
                        {},
                        ""});
}

}  // namespace

std::string adapter_name(const std::string& tensor) { return std::string(peft_prefix) + tensor; }

TensorSpec as_in_adapter(const TensorSpec& tensor) {
  TensorSpec stored;
  stored.name = has_adapter_name(tensor) ? tensor.name : adapter_name(tensor.name);
  stored.shape = tensor.shape;
  stored.other_names = {module_of(stored.name).append(wrapped_suffix)};
  if (const std::string alone = in_text_model(stored.name); alone != stored.name)
    stored.other_names.push_back(alone);
  return stored;
}

bool has_adapter_name(const TensorSpec& tensor) { return tensor.name.starts_with(peft_prefix); }

bool is_token_rows(const TensorSpec& tensor) { return tensor.name.ends_with(token_rows_suffix); }

std::optional<std::string> name_in_transformers(const std::string& stored) {
  if (stored.ends_with(token_rows_suffix)) return stored + ".default";
  if (last_part_of(module_of(stored)).starts_with("lora_")) return std::nullopt;
  // PEFT wraps a classifier as a whole, also if it has two layers.
  const std::string layer = module_of(stored);
  const std::string wrapped =
      last_part_of(module_of(layer)) == "classifier" ? module_of(layer) : layer;
  return wrapped + ".modules_to_save.default" + stored.substr(wrapped.size());
}

bool is_copy_for_transformers(const std::string& stored) {
  return stored.ends_with(".default") ||
         stored.find(".modules_to_save.default.") != std::string::npos;
}

std::string module_of(const std::string& tensor) { return tensor.substr(0, tensor.rfind('.')); }

bool is_embedding_module(const std::string& module) {
  const std::string name = last_part_of(module);
  return name == "embed_tokens" || name == "wte" || name == "embed_in" || name == "word_embeddings";
}

bool is_token_head_module(const std::string& module) { return last_part_of(module) == "lm_head"; }

bool is_pooler_module(const std::string& module) {
  return ("." + module).ends_with(".pooler.dense") || last_part_of(module) == "pooler";
}

SafetensorsReader open_adapter(const Path& folder) {
  SafetensorsReader reader(folder, "adapter_model");
  for (const auto& [name, shape] : reader.shapes()) {
    if (const std::string copy = in_text_model(name); copy != name) reader.leave_out(copy);
  }
  return reader;
}

AdapterWeights::AdapterWeights(const Path& folder, std::shared_ptr<const OpenCheckpoint> checkpoint)
    : folder_(checkpoint ? checkpoint->path() : folder),
      checkpoint_(std::move(checkpoint)),
      reader_(checkpoint_ ? std::nullopt : std::optional(open_adapter(folder))),
      shapes_(reader_ ? reader_->shapes() : checkpoint_->adapter_shapes()) {}

bool AdapterWeights::stores(const TensorSpec& stored) const {
  return reader_ ? reader_->holds(stored) : checkpoint_->holds(stored);
}

void AdapterWeights::read_stored(const TensorSpec& stored, Index first,
                                 std::span<float> values) const {
  reader_ ? reader_->read(stored, first, values) : checkpoint_->read(stored, first, values);
}

std::vector<std::string> AdapterWeights::modules() const {
  std::vector<std::string> names;
  for (const auto& [name, shape] : shapes_) {
    if (!name.starts_with(peft_prefix) || !name.ends_with(first_factor_suffix)) continue;
    names.push_back(name.substr(0, name.size() - first_factor_suffix.size()));
    names.back().erase(0, peft_prefix.size());
  }
  if (names.empty()) {
    throw InputError(fmt::format("{}: expected tensors named {}MODULE{}, found none",
                                 folder_.string(), peft_prefix, first_factor_suffix));
  }
  return names;
}

Index AdapterWeights::rows_of(bool (*is_wanted)(const std::string& module)) const {
  for (const auto& [name, shape] : shapes_) {
    const std::string_view suffix = name.ends_with(wrapped_suffix) ? wrapped_suffix : ".weight";
    if (!name.ends_with(suffix) || shape.empty()) continue;
    if (is_wanted(name.substr(0, name.size() - suffix.size()))) return shape.front();
  }
  return 0;
}

Index AdapterWeights::classifier_rows() const {
  return rows_of([](const std::string& module) {
    return module.ends_with(".classifier") || module.ends_with(".classifier.out_proj") ||
           module.ends_with(".score");
  });
}

bool AdapterWeights::has_tokens_of(bool (*is_wanted)(const std::string& module)) const {
  return std::ranges::any_of(shapes_, [&](const auto& entry) {
    return entry.first.ends_with(token_rows_suffix) && is_wanted(module_of(module_of(entry.first)));
  });
}

void AdapterWeights::check(const Model& model, const LoraSettings& lora,
                           Index stored_tokens) const {
  const auto refuse = [&](const std::string& problem) {
    return InputError(fmt::format(
        "the adapter {} is for another model or other targets: {}. The modules adapted here are {}",
        folder_.string(), problem,
        fmt::format("{:.400}", fmt::to_string(fmt::join(model.adapted_modules, ", ")))));
  };
  auto unmatched = shapes_;
  std::vector<TensorSpec> expected;
  const auto expect = [&](const TensorSpec& stored, bool is_needed) {
    // The reader checks the shapes of the stacks of experts.
    const StoredPart part = stored_parts(stored.name, stored.shape, {}).front();
    if (part.stacking != StoredPart::Stacking::none) {
      if (!stores(stored)) throw refuse("it has no tensor " + part.name);
      unmatched.erase(part.name);
      unmatched.erase(in_text_model(part.name));
      return expected.push_back(stored);
    }
    auto match = unmatched.extract(stored.name);
    for (const std::string& name : stored.other_names) {
      if (match.empty()) match = unmatched.extract(name);
    }
    if (match.empty() && !is_needed) return;
    if (match.empty()) throw refuse("it has no tensor " + stored.name);
    if (match.mapped() != stored.shape) {
      throw refuse(fmt::format("tensor {}: expected the shape [{}], found [{}]", stored.name,
                               fmt::join(stored.shape, ", "), fmt::join(match.mapped(), ", ")));
    }
    expected.push_back(stored);
  };
  for (const TensorSpec& tensor : model.tensors) {
    if (tensor.frozen || is_token_rows(tensor)) continue;
    TensorSpec stored = as_in_adapter(tensor);
    if (model.is_token_table(tensor)) stored.shape.front() = stored_tokens;
    expect(stored, has_adapter_name(tensor));
  }
  for (const auto& [table, held] :
       {std::pair{model.embedding_table, &lora.embedding}, {model.head_table, &lora.head}}) {
    if (table >= 0 && !held->tokens.empty())
      expect(held_rows(model.tensors[table], held->tokens), true);
  }
  // With `save_embedding_layers`, PEFT also stores every copy that its wrappers keep.
  std::erase_if(unmatched, [&](const auto& entry) {
    const auto has = [&](const char* part) { return entry.first.find(part) != std::string::npos; };
    return is_copy_for_transformers(entry.first) || has(".original_module.") ||
           has(".modules_to_save.") || has(".trainable_tokens_original") ||
           (model.head_table == model.embedding_table && has(".lm_head.") && !has(".lora_"));
  });
  if (!unmatched.empty()) throw refuse("it also has the tensor " + unmatched.begin()->first);
  checkpoint_ ? checkpoint_->check(expected, {"*"}) : reader_.value().check(expected, {"*"});
}

void AdapterWeights::replace_rows(const TensorSpec& table, const std::vector<Token>& tokens,
                                  Index first, std::span<float> values) const {
  const Index width = table.columns();
  for (Index row = 0; row < std::ssize(tokens); ++row) {
    const Index start = tokens[row] * width;
    const Index begin = std::max(start, first);
    const Index end = std::min(start + width, first + std::ssize(values));
    if (begin >= end) continue;
    read_stored(held_rows(table, tokens), row * width + begin - start,
                values.subspan(begin - first, end - begin));
  }
}

}  // namespace lockstep
