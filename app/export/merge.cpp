#include "app/export/merge.hpp"

#include <algorithm>

#include "app/adapter/adapter_weights.hpp"
#include "app/export/adapter_inputs.hpp"
#include "app/export/companions.hpp"
#include "app/export/update_survival.hpp"
#include "app/terminal/console.hpp"
#include "io/weights/low_rank.hpp"
#include "io/weights/model_folder.hpp"
#include "model/core/team.hpp"
#include "parallel/comm/affinity.hpp"

namespace lockstep {
namespace {

constexpr Index merged_at_once = Index{1} << 22;

/// The change to a weight is `left` times `right`, both stored by rows.
struct Factors {
  std::vector<float> left;
  std::vector<float> right;
  Index rank;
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

Factors factors_of(const AdaptedWeight& adapted, const Model& model,
                   const AdapterWeights& adapter) {
  const bool turned = adapted.stores_inputs_first;
  const TensorSpec& a = model.tensors[adapted.adapter.a];
  const TensorSpec& b = model.tensors[adapted.adapter.b];
  return {read_factor(adapter, turned ? a : b, turned),
          read_factor(adapter, turned ? b : a, turned), adapted.adapter.rank};
}

}  // namespace

DType merge_adapter(const Path& adapter_folder, const std::string& base_model,
                    const ExportOrder& order) {
  const Inputs inputs = inputs_of_adapter(adapter_folder, base_model, order.quantize);
  const Recipe& recipe = inputs.recipe;
  const Model& model = inputs.model;
  const AdapterWeights& adapter = inputs.adapter.value();
  std::vector<TensorSpec> weights = model.tensors;
  std::erase_if(weights, has_adapter_name);
  const DType dtype = order.dtype.value_or(DType::fp32);
  std::vector<TensorSpec> decoded = weights;
  for (TensorSpec& tensor : decoded) tensor.nf4.reset();
  ModelExport merged(order.folder, decoded, dtype, merged_companions(inputs, dtype),
                     order.file_bytes);

  UpdateSurvival survival(dtype);
  std::vector<float> before;
  const auto scale = static_cast<float>(recipe.lora.alpha / static_cast<double>(recipe.lora.rank));
  std::map<std::string, const AdaptedWeight*> adapted;
  for (const AdaptedWeight& each : model.adapted_weights)
    adapted[model.tensors[each.weight].name] = &each;
  resize_compute_team(even_share_of_processors(1));
  std::vector<float> values;
  for (const TensorSpec& weight : weights) {
    std::optional<Factors> factors;
    if (adapted.contains(weight.name)) factors = factors_of(*adapted[weight.name], model, adapter);
    const Index columns = weight.columns();
    const Index rows_at_once = ceil_div(merged_at_once, columns);
    for (Index first = 0; first < weight.rows(); first += rows_at_once) {
      const Index rows = std::min(rows_at_once, weight.rows() - first);
      values.resize(rows * columns);
      inputs.initial_weights(weight, first * columns, values);
      const bool measures =
          dtype != DType::fp32 && !adapter.holds(weight) && inputs.checkpoint.value().holds(weight);
      if (measures && weight.nf4) {
        before = values;
      } else if (measures) {
        before.resize(values.size());
        const auto read = [&](Index from, std::span<float> stored) {
          inputs.checkpoint.value().read(weight, from, stored);
        };
        model.is_token_table(weight) ? inputs.new_rows.read(weight, first * columns, before, read)
                                     : read(first * columns, before);
      }
      compute_team().run(factors ? rows : 0, [&](Index row) {
        add_low_rank_row(
            std::span(factors->left).subspan((first + row) * factors->rank, factors->rank),
            factors->right, scale, std::span(values).subspan(row * columns, columns));
      });
      merged.append(weight, values);
      if (measures) survival.add(before, values);
    }
  }
  order.add_card(merged.partial_folder());
  merged.publish();
  if (dtype != DType::fp32) say(survival.describe());
  return dtype;
}

}  // namespace lockstep
