// A model that no family has: its blocks differ in every choice.
#include "model/families/families.hpp"
#include "tests/support/baseline.hpp"
#include "tests/support/families.hpp"

namespace lockstep::test {
namespace {

/// The middle block is the largest, so sizes taken from the first or the last would be too small.
Architecture mixed_architecture() {
  Architecture model{"Mixed"};
  model.vocabulary = 397;
  model.hidden = 16;
  model.max_positions = 2048;
  model.norm.epsilon = 1e-5;
  const Json no_scaling = Json::object();
  model.rotaries.emplace_back(Config(no_scaling), 8, model.max_positions);
  model.blocks = {{.mixer = AttentionSpec{.shape = {2, 1, 8}, .rotary = 0, .mask = {.window = 3}},
                   .feed_forward = MlpSpec{.width = 24},
                   .norm = model.norm},
                  {.mixer = AttentionSpec{.query_key_value = {"self_attn.qkv_proj"},
                                          .query_norm = "self_attn.q_norm",
                                          .key_norm = "self_attn.k_norm",
                                          .norms_each_head = true,
                                          .shape = {6, 3, 12},
                                          .has_output_bias = true},
                   .feed_forward = MlpSpec{.up = {"mlp.up_proj"},
                                           .width = 80,
                                           .nonlinearity = {Activation{Activation::gelu}},
                                           .has_biases = true},
                   .norm = {NormKind::rms, 1e-3},
                   .norm_place = NormPlace::on_branch},
                  {.mixer = AttentionSpec{.shape = {1, 1, 8}, .rotary = 0, .score_factor = 2},
                   .feed_forward = MlpSpec{.up = {"mlp.gate_up_proj"}, .width = 8},
                   .norm = {NormKind::layer, 1e-5},
                   .norm_place = NormPlace::after}};
  return model;
}

Inputs mixed_inputs(const Words& options) {
  Inputs inputs = Family("llama").inputs(options);
  inputs.model = assemble(mixed_architecture(), {});
  return inputs;
}

TEST(MixedBlocks, CountOperationsAndCacheColumnsBlockByBlock) {
  const Model model = assemble(mixed_architecture(), {});
  std::vector<Index> cache_columns;
  cache_columns.reserve(model.layers.size());
  for (const auto& layer : model.layers) cache_columns.push_back(layer->cache_need().columns);
  EXPECT_THAT(cache_columns, testing::ElementsAre(0, 16, 72, 16));

  MicroBatch row;
  row.tokens.resize(5);
  row.row_starts.push_back(5);
  // Each matrix has the hidden size as one side. These are the other sides.
  const int sides = (16 + 8 + 8 + 16 + 3 * 24) + (144 + 72 + 2 * 80) + (4 * 8 + 3 * 8);
  // Five queries see 12 keys through a window of 3, and otherwise 15.
  EXPECT_EQ(model.operations.of(row), 6 * 5 * 16 * sides + 12 * (12 * 16 + 15 * 72 + 15 * 8));
}

TEST(MixedBlocks, EachGradientIsTheSlopeOfTheLoss) {
  // With a vast epsilon, AdamW's first step moves each weight by lr / eps times its gradient.
  const Inputs inputs = mixed_inputs({"--global-batch=99", "--micro-batch=99", "--steps=1",
                                      "--clip-norm=0", "--eps=1e12", "--lr=1e18"});
  Session session(alone(), inputs, {.weights = patterned_weights});
  const Tensors before = session.weights();
  session.train();
  const Tensors after = session.weights();

  for (const auto& entry : before) {
    const std::string& name = entry.first;
    const auto direction = [stream = pattern(name, 1)](Index i) {
      return 2 * stream.uniform(i) - 1;
    };
    double slope = 0;
    double norm = 0;
    for (Index i = 0; i < std::ssize(entry.second); ++i) {
      const double gradient = (entry.second[i] - after.at(name)[i]) * 1e-6;
      slope += gradient * direction(i);
      norm = std::hypot(norm, gradient);
    }
    const auto loss_at = [&](double distance) {
      session.engine().load([&](const TensorSpec& tensor, Index first, std::span<float> values) {
        patterned_weights(tensor, first, values);
        for (Index i = 0; tensor.name == name && i < std::ssize(values); ++i) {
          values[i] += static_cast<float>(distance * direction(first + i));
        }
      });
      return session.mean_loss();
    };
    constexpr double distance = 2e-3;
    EXPECT_NEAR((loss_at(distance) - loss_at(-distance)) / (2 * distance), slope, 2e-3 * norm)
        << name;
  }
}

TEST(MixedBlocksFamilyLayouts, TrainAndGenerateToTheSameBits) {
  const int ranks = world().size();
  const std::vector<Placement> placements{
      {1, ranks, 3},
      {2, ranks, 1, Recompute::none, {Tier::disk, Tier::device, Tier::disk}, Stress{1}},
      {3, ranks, 2, Recompute::none, {Tier::host, Tier::disk, Tier::host}, Stress{2}},
      {3, ranks, 2, Recompute::full, {Tier::host, Tier::host, Tier::host}, Stress{3}}};
  for (const char* precision : {"--precision=fp32", "--precision=bf16"}) {
    Inputs inputs =
        mixed_inputs({"--global-batch=7", "--micro-batch=2", "--steps=2", "--lr=3e-3", precision});
    const auto results = [&](const Communicator& group, const Placement& placement) {
      std::vector<std::uint64_t> bits;
      for (const Step& step : Session(group, inputs, {placement}).train()) {
        bits.insert(bits.end(), {bits_as<std::uint64_t>(step.loss), step.digest});
      }
      for (const Continuation& answer :
           generated(group, inputs, {{}, 4, 2, 9}, {{5}, {9, 8, 7, 6, 5}}, placement)) {
        bits.insert(bits.end(), answer.tokens.begin(), answer.tokens.end());
      }
      return bits;
    };
    const std::vector<std::uint64_t> plain = results(alone(), {});
    for (const Placement& placement : placements) {
      EXPECT_EQ(results(world(), placement), plain) << precision << " " << describe(placement);
    }
  }
}

}  // namespace
}  // namespace lockstep::test
