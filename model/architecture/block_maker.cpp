#include "model/architecture/block_maker.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "model/parts/delta_net.hpp"
#include "model/parts/feed_forward.hpp"
#include "model/parts/mixture.hpp"
#include "model/parts/per_layer_inputs.hpp"
#include "model/units/expert_slice.hpp"

namespace lockstep {

std::vector<std::string> BlockMaker::modules(std::vector<std::string> names) const {
  for (std::string& name : names) name = module(name);
  return names;
}

std::optional<SharedKeys> BlockMaker::shared_keys(const AttentionSpec& spec) {
  if (spec.key_lender) return lent_keys_.at(*spec.key_lender);
  const bool lends = std::ranges::any_of(of_.blocks, [&](const BlockSpec& other) {
    const auto* attention = std::get_if<AttentionSpec>(&other.mixer);
    return attention != nullptr && attention->key_lender == number_;
  });
  if (!lends) return std::nullopt;
  const Index column = model_.shared_columns;
  model_.shared_columns += 2 * spec.shape.key_width();
  lent_keys_[number_] = {column, static_cast<int>(model_.layers.size())};
  return SharedKeys{column};
}

std::unique_ptr<Sublayer> BlockMaker::sublayer(const AttentionSpec& spec) {
  const AttentionShape& shape = spec.shape;
  if (spec.rotary && of_.rotaries.at(*spec.rotary).width() > shape.head_size) {
    throw std::logic_error(name_ + " has heads that are narrower than its rotary table");
  }
  operations_.per_attended_key = 12.0 * static_cast<double>(shape.query_width());
  operations_.mask = spec.mask;

  std::vector<std::string> layers = spec.query_key_value;
  std::vector<Index> widths{shape.query_width() * (spec.gates_output ? 2 : 1), shape.key_width(),
                            shape.key_width()};
  if (layers.size() == 1) widths = {shape.whole_width()};
  if (spec.values_are_keys) layers.resize(2);
  if (spec.key_lender) layers.resize(1);
  const auto head_norm = [&](const std::string& name, Index all_heads) -> std::optional<Norm> {
    if (name.empty()) return std::nullopt;
    return norm(name, spec.norms_each_head ? shape.head_size : all_heads);
  };
  std::optional<Norm> value_norm;
  if (spec.norms_values)
    value_norm =
        make_.norm("", shape.head_size, {NormKind::rms_without_weights, block().norm.epsilon});
  return std::make_unique<SelfAttention>(AttentionParts{
      .shape = shape,
      .projections = make_.projections(modules(layers), widths, of_.hidden, spec.has_input_biases),
      .is_grouped = spec.groups_by_key_head,
      .gates_output = spec.gates_output,
      .values_are_keys = spec.values_are_keys && !spec.key_lender,
      .query_norm = head_norm(spec.query_norm, shape.query_width()),
      .key_norm = head_norm(spec.key_lender ? "" : spec.key_norm, shape.key_width()),
      .value_norm = value_norm,
      .clip = spec.clip,
      .rotary = spec.rotary,
      .shared_keys = shared_keys(spec),
      .score_factor = static_cast<float>(spec.score_factor),
      .score_cap = static_cast<float>(spec.score_cap),
      .mask = spec.mask,
      .sinks = spec.sinks.empty()
                   ? -1
                   : make_.parameter(module(spec.sinks), {shape.heads}, make_.usual_values()),
      .dropout = make_.dropout(spec.dropout),
      .output = make_.linear(module(spec.output), of_.hidden, shape.query_width(),
                             spec.has_output_bias, of_.output_deviation_factor),
      .shares_prefixes = model_.shares_prefixes});
}

std::unique_ptr<Sublayer> BlockMaker::sublayer(const DeltaNetSpec& spec) {
  const DeltaShape& shape = spec.shape;
  const auto own = [&](const char* name) { return module("linear_attn.") + name; };
  // A token reads the state twice and writes it once, and the backward pass does twice as much.
  operations_.per_token = 18.0 * static_cast<double>(shape.value_heads * shape.state_size());
  const Index convolved = 2 * shape.key_width() + shape.value_width();
  // The mean and the deviation of transformers' logarithm of a uniform number up to 16.
  const Initializer log_rates{1.77F, 1};
  return std::make_unique<DeltaNet>(DeltaNetParts{
      .shape = shape,
      .projections =
          spec.groups_by_key_head
              ? make_.projections({own("in_proj_qkvz"), own("in_proj_ba")},
                                  {convolved + shape.value_width(), 2 * shape.value_heads},
                                  of_.hidden, false)
              : make_.projections(
                    {own("in_proj_qkv"), own("in_proj_z"), own("in_proj_b"), own("in_proj_a")},
                    {convolved, shape.value_width(), shape.value_heads, shape.value_heads},
                    of_.hidden, false),
      .is_grouped = spec.groups_by_key_head,
      .convolution =
          make_.parameter(own("conv1d.weight"), {convolved, 1, spec.taps}, make_.usual_values()),
      .taps = spec.taps,
      .log_rates = make_.parameter(own("A_log"), {shape.value_heads}, log_rates),
      .time_biases = make_.parameter(own("dt_bias"), {shape.value_heads}, {1, 0}),
      .norm = make_.norm(own("norm"), shape.value_size, {NormKind::rms, block().norm.epsilon}),
      .output = make_.linear(own("out_proj"), of_.hidden, shape.value_width(), false)});
}

std::unique_ptr<Sublayer> BlockMaker::sublayer(const MlpSpec& spec) {
  const Index width = spec.width * spec.nonlinearity.inputs_per_output();
  const std::vector<Index> widths(spec.up.size(), width / std::ssize(spec.up));
  Projections up = make_.projections(modules(spec.up), widths, of_.hidden, spec.has_biases);
  const Linear down = make_.linear(module(spec.down), of_.hidden, spec.width, spec.has_biases,
                                   of_.output_deviation_factor);
  return std::make_unique<FeedForward>(std::move(up), spec.nonlinearity, down);
}

std::unique_ptr<Sublayer> BlockMaker::sublayer(const MixtureSpec& spec) {
  const Router router{make_.router(module(spec.router), spec.count, spec.has_biases), spec.chosen,
                      spec.renormalises};
  SharedExpert shared;
  if (spec.shared_width > 0) {
    shared = {sublayer(MlpSpec{{"mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"},
                               "mlp.shared_expert.down_proj",
                               spec.shared_width}),
              make_.linear(module("mlp.shared_expert_gate"), 1, of_.hidden, false)};
  }
  return std::make_unique<ExpertMixture>(router, std::move(shared));
}

Residual BlockMaker::residual(const std::string& first_norm, const std::string& second_norm,
                              double dropout,
                              const std::function<std::unique_ptr<Sublayer>()>& make_sublayer) {
  return {block().norm_place,     norm(first_norm, of_.hidden),
          make_sublayer(),        second_norm.empty() ? Norm{} : norm(second_norm, of_.hidden),
          make_.dropout(dropout), static_cast<float>(block().branch_factor)};
}

Residual BlockMaker::per_layer_residual() {
  const Index width = of_.per_layer_width;
  const Linear gate = make_.linear(module("per_layer_input_gate"), width, of_.hidden, false);
  const Linear projection = make_.linear(module("per_layer_projection"), of_.hidden, width, false);
  const Activation activation =
      std::get<MlpSpec>(block().feed_forward).nonlinearity.activation.value();
  return {NormPlace::on_branch, norm("post_per_layer_input_norm", of_.hidden),
          std::make_unique<PerLayerGate>(gate, activation, number_ * width, projection)};
}

Branching BlockMaker::branching(const MixtureSpec& spec) {
  const auto own = [&](const char* name) { return module(spec.router) + name; };
  Norm router_norm =
      make_.norm("", of_.hidden, {NormKind::rms_without_weights, block().norm.epsilon});
  router_norm.weight = make_.parameter(own(".scale"), {of_.hidden}, {1, 0});
  return {router_norm,
          static_cast<float>(1 / std::sqrt(of_.hidden)),
          {make_.linear(own(".proj"), spec.count, of_.hidden, false), spec.chosen,
           spec.renormalises, make_.parameter(own(".per_expert_scale"), {spec.count}, {1, 0})},
          norm("pre_feedforward_layernorm_2", of_.hidden)};
}

void BlockMaker::add_experts(const MixtureSpec& spec) {
  const RoutingShape shape{spec.count, spec.chosen, of_.hidden, 2 * spec.width};
  model_.routing = shape;
  model_.routed_blocks.push_back(number_);
  const Index most =
      slicing_.owners * std::max<Index>(1, slicing_.most_weights / (3 * spec.width * of_.hidden));
  const Index size = round_up(ceil_div(spec.count, ceil_div(spec.count, most)), slicing_.owners);
  const TensorMaker::ExpertMaker make_expert = make_.experts(module(spec.experts), spec);
  for (Index first = 0; first < spec.count; first += size) {
    const Index end = std::min(first + size, spec.count);
    std::vector<Expert> experts;
    for (Index number = first; number < end; ++number) experts.push_back(make_expert(number));
    add_unit(std::make_unique<ExpertSlice>(make_.close_groups(), shape, first, std::move(experts)),
             fmt::format("{}[{}:{}]", module(spec.experts), first, end));
  }
}

void BlockMaker::add_unit(std::unique_ptr<Layer> layer, std::string name) {
  operations_.per_token += layer->share_of_tokens() * make_.product_operations(layer->groups());
  model_.operations.blocks.push_back(std::exchange(operations_, {}));
  model_.layers.push_back(std::move(layer));
  model_.unit_names.push_back(std::move(name));
}

void BlockMaker::add_block(BlockParts parts, std::string name) {
  add_unit(std::make_unique<TransformerBlock>(make_.close_groups(), std::move(parts)),
           std::move(name));
}

// Parts are made in the order of the forward pass, which numbers the sites of dropout.
void BlockMaker::add(Index number) {
  number_ = number;
  name_ = of_.names.base + of_.names.blocks + std::to_string(number);
  const BlockSpec& spec = block();
  const auto make_part = [&](const auto& kinds) {
    return std::visit([&](const auto& kind) { return sublayer(kind); }, kinds);
  };

  BlockParts parts{.branches = {}, .is_parallel = spec.is_parallel};
  parts.branches.push_back(residual(spec.mixer_norm, spec.mixer_second_norm, spec.mixer_dropout,
                                    [&] { return make_part(spec.mixer); }));
  if (spec.experts_beside) {
    parts.branching = branching(*spec.experts_beside);
    add_block(std::exchange(parts, {}), module("self_attn"));
    add_experts(*spec.experts_beside);
  }
  parts.branches.push_back(residual(
      spec.feed_forward_norm, spec.feed_forward_second_norm, spec.feed_forward_dropout,
      [&]() -> std::unique_ptr<Sublayer> {
        std::unique_ptr<Sublayer> network = make_part(spec.feed_forward);
        if (!spec.experts_beside) return network;
        const Norm of_network = norm("post_feedforward_layernorm_1", of_.hidden);
        return std::make_unique<BesideExperts>(std::move(network), of_network,
                                               norm("post_feedforward_layernorm_2", of_.hidden));
      }));
  if (of_.per_layer_width > 0) parts.branches.push_back(per_layer_residual());
  if (!spec.output_factor.empty()) parts.output_factor = make_.constant(module(spec.output_factor));
  add_block(std::move(parts), name_);
  if (const auto* mixture = std::get_if<MixtureSpec>(&spec.feed_forward)) add_experts(*mixture);
}

}  // namespace lockstep
