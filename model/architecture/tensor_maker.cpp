#include "model/architecture/tensor_maker.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "model/core/errors.hpp"

namespace lockstep {

TensorSpec TensorMaker::describe(const std::string& name, std::vector<Index> shape,
                                 Initializer initializer) const {
  const bool decays = shape.size() > 1;
  TensorSpec tensor{name, std::move(shape), decays, initializer, "", freezes()};
  const std::string& base = architecture_.names.base;
  if (!name.starts_with(base)) return tensor;
  std::vector<std::string> spellings{name};
  // The first BERT checkpoints, which are still the published ones, have TensorFlow's names.
  if (name.ends_with("LayerNorm.weight") || name.ends_with("LayerNorm.bias")) {
    spellings.push_back(name.substr(0, name.rfind('.')) +
                        (name.ends_with("bias") ? ".beta" : ".gamma"));
  }
  for (const std::string& spelling : spellings) {
    if (spelling != name) tensor.other_names.push_back(spelling);
    tensor.other_names.push_back(spelling.substr(base.size()));
  }
  return tensor;
}

TensorId TensorMaker::add(TensorSpec tensor) {
  GroupId& group = tensor.frozen ? frozen_group_ : trained_group_;
  if (group < 0) {
    group = static_cast<GroupId>(model_.groups.size());
    model_.groups.emplace_back();
  }
  const auto id = static_cast<TensorId>(model_.tensors.size());
  model_.tensors.push_back(std::move(tensor));
  model_.groups[group].push_back(id);
  return id;
}

std::vector<GroupId> TensorMaker::close_groups() {
  std::vector<GroupId> groups;
  for (GroupId* group : {&frozen_group_, &trained_group_}) {
    if (*group >= 0) groups.push_back(std::exchange(*group, -1));
  }
  return groups;
}

TensorId TensorMaker::parameter(const std::string& name, std::vector<Index> shape,
                                Initializer initializer) {
  return add(describe(name, std::move(shape), initializer));
}

TensorId TensorMaker::constant(const std::string& name) {
  TensorSpec tensor = describe(name, {1}, {1, 0});
  tensor.is_constant = true;
  return add(std::move(tensor));
}

TensorId TensorMaker::table(const std::string& module, Index rows, Index columns, Token zero_row) {
  return add(describe(module + ".weight", {rows, columns},
                      {0, static_cast<float>(architecture_.deviation), zero_row}));
}

Norm TensorMaker::norm(const std::string& module, Index columns, const NormSpec& spec) {
  const NormKind kind = spec.kind;
  Norm made{columns, static_cast<float>(spec.epsilon),
            kind == NormKind::layer || kind == NormKind::layer_without_weights};
  made.adds_one = kind == NormKind::rms_adding_one;
  if (kind != NormKind::layer_without_weights && kind != NormKind::rms_without_weights)
    made.weight = parameter(module + ".weight", {columns}, {made.adds_one ? 0.0F : 1.0F, 0});
  if (kind == NormKind::layer) made.bias = add(describe(module + ".bias", {columns}, {}));
  return made;
}

Linear TensorMaker::linear(const std::string& module, Index outputs, Index inputs, bool has_bias,
                           double deviation_factor) {
  return projections({module}, {outputs}, inputs, has_bias, deviation_factor).layers.front();
}

Projections TensorMaker::projections(const std::vector<std::string>& modules,
                                     const std::vector<Index>& outputs, Index inputs, bool has_bias,
                                     double deviation_factor) {
  const bool inputs_first = architecture_.stores_inputs_first;
  const Initializer initializer{0, static_cast<float>(architecture_.deviation * deviation_factor)};
  Projections all;
  for (std::size_t i = 0; i < modules.size(); ++i) {
    std::vector<Index> shape{outputs[i], inputs};
    if (inputs_first) std::ranges::reverse(shape);
    TensorSpec weight = describe(modules[i] + ".weight", shape, initializer);
    weight.role = inputs_first ? Role::turned_layer : Role::layer;
    all.layers.push_back({add(std::move(weight)), outputs[i], inputs, freezes(), inputs_first});
  }
  for (std::size_t i = 0; i < modules.size(); ++i) {
    if (has_bias) all.layers[i].bias = add(describe(modules[i] + ".bias", {outputs[i]}, {}));
    if (targets_.take_layer(modules[i])) all.layers[i].adapter = adapt(modules[i], all.layers[i]);
  }
  return all;
}

Linear TensorMaker::router(const std::string& module, Index experts, bool has_bias) {
  const Index hidden = architecture_.hidden;
  Linear layer{parameter(module + ".weight", {experts, hidden}, usual_values()), experts, hidden,
               freezes()};
  model_.tensors[layer.weight].role = Role::router;
  if (has_bias) layer.bias = parameter(module + ".bias", {experts}, {});
  if (targets_.take_router(module)) layer.adapter = adapt(module, layer);
  return layer;
}

TensorMaker::ExpertMaker TensorMaker::experts(const std::string& module, const MixtureSpec& spec) {
  const LoraTargets::OfExperts adapted = targets_.take_experts(module);
  return [this, module, spec, adapted](Index number) {
    const std::string suffix = fmt::format("[{}]", number);
    const auto layer = [&](const char* name, Index outputs, Index inputs) {
      std::vector<Index> shape{outputs, inputs};
      if (spec.stores_inputs_first) std::ranges::reverse(shape);
      Linear made{parameter(fmt::format("{}.{}{}", module, name, suffix), shape, usual_values()),
                  outputs, inputs, freezes(), spec.stores_inputs_first};
      model_.tensors[made.weight].role = Role::expert;
      if (spec.has_biases)
        made.bias = parameter(fmt::format("{}.{}_bias{}", module, name, suffix), {outputs}, {});
      return made;
    };
    const Index hidden = architecture_.hidden;
    Expert expert{layer("gate_up_proj", 2 * spec.width, hidden), spec.nonlinearity,
                  layer("down_proj", hidden, spec.width)};
    // PEFT wraps the module once for each tensor, so the first one's adapter lies deeper.
    if (adapted.up) {
      expert.up.adapter = adapt(module + (adapted.down ? ".base_layer" : ""), expert.up,
                                choices_.lora.joined_rank_factor, suffix);
    }
    if (adapted.down) expert.down.adapter = adapt(module, expert.down, 1, suffix);
    return expert;
  };
}

TensorId TensorMaker::token_table(const std::string& module, Index columns, const HeldTable& held,
                                  Token zero_row) {
  TensorSpec tensor = describe(module + ".weight", {architecture_.vocabulary, columns},
                               {0, static_cast<float>(architecture_.deviation), zero_row});
  if (held.is_whole) tensor.frozen = false;
  return add(std::move(tensor));
}

std::optional<TokenRows> TensorMaker::token_rows(TensorId table, const HeldTable& held) {
  const TensorSpec whole = model_.tensors[table];
  std::vector<Token> tokens = held.tokens;
  for (const Token token : choices_.lora.tokens) {
    if (std::ranges::count(held.tokens, token) == 0) tokens.push_back(token);
  }
  for (const Token token : tokens) {
    if (token >= 0 && token < whole.rows()) continue;
    throw InputError(fmt::format("the token {} cannot be trained, since the model has {} tokens",
                                 token, whole.rows()));
  }
  if (!whole.frozen || tokens.empty()) return std::nullopt;
  const std::string module = whole.name.substr(0, whole.name.rfind('.'));
  const TensorId rows =
      add({.name = fmt::format("base_model.model.{}.token_adapter.trainable_tokens_delta", module),
           .shape = {std::ssize(tokens), whole.columns()},
           .initializer = {},
           .tied_name = "",
           .may_be_new = true});
  return TokenRows{rows, table, whole.columns(), std::move(tokens)};
}

Linear TensorMaker::classifier(const std::string& module, Index outputs, Index inputs,
                               bool has_bias) {
  return trained_whole(module, outputs, inputs, has_bias, !choices_.has_trained_head);
}

Linear TensorMaker::new_pooler(const std::string& module, Index width) {
  return trained_whole(module, width, width, true, true);
}

Linear TensorMaker::trained_whole(const std::string& module, Index outputs, Index inputs,
                                  bool has_bias, bool may_be_new) {
  const auto add_trained = [&](TensorSpec tensor) {
    tensor.frozen = false;
    tensor.may_be_new = may_be_new;
    return add(std::move(tensor));
  };
  Linear layer{add_trained(describe(module + ".weight", {outputs, inputs},
                                    {0, static_cast<float>(architecture_.deviation)})),
               outputs, inputs};
  if (has_bias) layer.bias = add_trained(describe(module + ".bias", {outputs}, {}));
  return layer;
}

Adapter TensorMaker::adapt(const std::string& module, const Linear& layer, Index rank_factor,
                           const std::string& suffix) {
  const LoraSettings& lora = choices_.lora;
  const Index rank = lora.rank * rank_factor;
  const auto matrix = [&](const char* letter, Index rows, Index columns, float bound) {
    return add({.name = fmt::format("base_model.model.{}.lora_{}.weight{}", module, letter, suffix),
                .shape = {rows, columns},
                .initializer = {.uniform_bound = bound},
                .tied_name = "",
                .may_be_new = true,
                .role = Role::adapter});
  };
  const Adapter adapter{
      matrix("A", rank, layer.inputs, 1 / std::sqrt(static_cast<float>(layer.inputs))),
      matrix("B", layer.outputs, rank, 0), rank,
      static_cast<float>(lora.alpha / static_cast<double>(lora.rank)),
      site(lora.dropout, next_adapter_site_)};
  model_.adapted_weights.push_back({layer.weight, adapter, layer.stores_inputs_first});
  return adapter;
}

DropoutSite TensorMaker::dropout(double rate) {
  return site(choices_.drops ? rate : 0, next_site_);
}

DropoutSite TensorMaker::site(double rate, std::uint32_t& counter) {
  if (rate == 0) return {};
  model_.has_dropout = true;
  return {static_cast<float>(rate), counter++};
}

double TensorMaker::product_operations(const std::vector<GroupId>& groups) const {
  double sum = 0;
  for (const GroupId group : groups) {
    for (const TensorId tensor : model_.groups[group]) {
      sum += OperationCount::of_product(model_.tensors[tensor]);
    }
  }
  return sum;
}

void TensorMaker::finish() {
  if (freezes()) targets_.finish(model_);
}

}  // namespace lockstep
