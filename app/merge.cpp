#include "app/merge.hpp"

#include <algorithm>

#include "app/adapter_config.hpp"
#include "app/adapter_weights.hpp"
#include "app/model_source.hpp"
#include "io/data/workers.hpp"
#include "io/low_rank.hpp"
#include "io/model_folder.hpp"
#include "parallel/affinity.hpp"

namespace lockstep {
namespace {

constexpr Index merged_at_once = Index{1} << 22;

/// The change to a weight is `left` times `right`, both stored by rows.
struct Factors {
  std::vector<float> left;
  std::vector<float> right;
};

std::vector<float> read_factor(const AdapterWeights& adapter, const TensorSpec& factor,
                               bool transposes) {
  std::vector<float> values(factor.elements());
  adapter.read(factor, 0, values);
  if (!transposes) return values;
  std::vector<float> turned(values.size());
  for (Index i = 0; i < factor.elements(); ++i) {
    turned[i % factor.columns() * factor.rows() + i / factor.columns()] = values[i];
  }
  return turned;
}

std::optional<Factors> factors_of(const TensorSpec& weight, const Model& model,
                                  const AdapterWeights& adapter) {
  const auto find = [&](char factor) {
    return std::ranges::find(model.tensors, factor_name(weight.name, factor), &TensorSpec::name);
  };
  if (find('A') == model.tensors.end()) return std::nullopt;
  const bool turned = model.stores_inputs_first;
  return Factors{read_factor(adapter, *find(turned ? 'A' : 'B'), turned),
                 read_factor(adapter, *find(turned ? 'B' : 'A'), turned)};
}

/// Where they are unknown, they get the names that transformers would give them.
std::vector<std::string> labels_of(const Path& folder, const AdapterWeights& adapter) {
  std::vector<std::string> labels = adapter_labels(folder);
  for (Index label = std::ssize(labels); label < adapter.head_rows(); ++label) {
    labels.push_back("LABEL_" + std::to_string(label));
  }
  return labels;
}

Recipe recipe_for(const MergeOrder& order) {
  const AdapterConfig config = AdapterConfig::read(order.adapter);
  Recipe recipe;
  recipe.model = order.base_model.empty() ? config.base_model : order.base_model;
  if (recipe.model.empty()) throw InputError("the adapter names no base model, so give --model");
  recipe.task = config.task;
  recipe.lora = config.lora;
  recipe.adapter = order.adapter;
  return recipe;
}

}  // namespace

DType merge_adapter(const MergeOrder& order) {
  Recipe recipe = recipe_for(order);
  const AdapterWeights adapter(order.adapter);
  ModelFolder source = ModelFolder::read(recipe);
  source.set_labels(recipe, labels_of(order.adapter, adapter));
  const Model& model = source.model;
  adapter.check(model);
  const SafetensorsReader base(source.path);
  base.check(model.tensors, model.ignored_names);

  std::vector<TensorSpec> weights = model.tensors;
  std::erase_if(weights, is_lora_factor);
  const DType dtype = order.dtype.value_or(base.common_dtype(weights));
  SmallFiles companions = companion_files(source.path, source.config, dtype);
  // The adapter was trained with its own tokenizer and template, if it brings any.
  for (const auto& [name, contents] : companion_files(order.adapter, source.config, dtype)) {
    companions[name] = contents;
  }
  ModelExport merged(order.folder, weights, dtype, companions, order.file_bytes);

  const Index rank = recipe.lora.rank;
  const auto scale = static_cast<float>(recipe.lora.alpha / static_cast<double>(rank));
  Workers workers(even_share_of_processors(1));
  std::vector<float> values;
  for (const TensorSpec& weight : weights) {
    const std::optional<Factors> factors = factors_of(weight, model, adapter);
    const Index columns = weight.columns();
    const Index rows_at_once = ceil_div(merged_at_once, columns);
    for (Index first = 0; first < weight.rows(); first += rows_at_once) {
      const Index rows = std::min(rows_at_once, weight.rows() - first);
      values.resize(rows * columns);
      adapter.holds(weight) ? adapter.read(weight, first * columns, values)
                            : base.read(weight, first * columns, values);
      workers.for_each(factors ? rows : 0, [&](Index row) {
        add_low_rank_row(std::span(factors->left).subspan((first + row) * rank, rank),
                         factors->right, scale, std::span(values).subspan(row * columns, columns));
      });
      merged.append(weight, values);
    }
  }
  merged.publish();
  return dtype;
}

}  // namespace lockstep
