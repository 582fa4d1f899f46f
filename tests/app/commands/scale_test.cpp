// Many ranks on a tiny model, against counts that are worked out here from the design.
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

class ManyRanks : public testing::Test {
 protected:
  static constexpr Index steps = 2;
  static constexpr Index layers = 3;
  static constexpr Index groups = layers + 2;
  static constexpr Index page = 4096;

  /// Of each kind of group, in whole blocks of 1,024 and equal shards. A norm takes one block.
  struct Elements {
    Index embedding, layer, head;

    explicit Elements(Index shards)
        : embedding(1024 * round_up(32, shards)),
          layer(1024 * round_up(4 * 4 + 3 * 8 + 2, shards)),
          head(1024 * round_up(32 + 1, shards)) {}
    Index all() const { return embedding + layers * layer + head; }
  };

  ManyRanks() {
    scratch.write("config.json", R"({"model_type": "llama", "hidden_size": 64, "vocab_size": 512,
        "intermediate_size": 128, "num_hidden_layers": 3, "num_attention_heads": 4})");
    std::string rows;
    for (int row = 0; row < 128; ++row) {
      std::vector<int> ids(3 + row % 7);
      for (int i = 0; i < std::ssize(ids); ++i) ids[i] = (row * 31 + i * i * 17) % 512;
      rows += Json{{"input_ids", ids}}.dump() + "\n";
    }
    recipe = {"--model",       scratch / "",  "--data",    scratch.write("rows.jsonl", rows),
              "--init=random", "--threads=1", "--steps=2", "--global-batch=128"};
  }

  /// Returns rank 0's resources.json.
  Json expect_plain_bits(int ranks, const Words& layout) const {
    const Path plain = scratch / "plain";
    const auto wanted = succeed(1, Words{"train", "--out", plain} + recipe).results();
    EXPECT_NE(wanted.at(0).at("digest"), wanted.at(1).at("digest"));
    EXPECT_EQ(succeed(ranks, Words{"train", "--out", out} + recipe + layout).results(), wanted);
    EXPECT_TRUE(read_bytes(out / "model/model.safetensors") ==
                read_bytes(plain / "model/model.safetensors"));
    return read_json_object(out / "resources.json");
  }

  static void expect_state(const Json& used, Index weight_elements, Index shard_elements) {
    const Json& device = used.at("arenas").at("device");
    EXPECT_EQ(device.at("weights"), 4 * weight_elements);
    EXPECT_EQ(device.at("gradients"), 8 * shard_elements);
    EXPECT_EQ(device.at("optimizer"), 8 * shard_elements);
  }

  Scratch scratch;
  Path out = scratch / "run";
  Words recipe;
};

TEST_F(ManyRanks, SixteenShardEverything) {
  const Words layout{"--zero=3", "--wave=2", "--save-every=2"};
  const Json used = expect_plain_bits(16, layout);
  const Elements of(16);
  expect_state(used, of.all() / 16, of.all() / 16);
  // Beside the windows lie a page each of flags, of the norm's sums and of the digest's hashes.
  EXPECT_EQ(used["arenas"]["device"]["transfer_buffers"], 2 * of.layer * (4 + 8) + 3 * page);

  // The last layer is still there when the pass turns back, and the first when the next wave
  // starts. The embedding's backward pass needs no weights.
  constexpr Index waves = 128 / 16 / 2;
  constexpr Index layers_again = waves * (layers - 1) - (waves - 1);
  constexpr Index collectives = waves * groups + layers_again + waves * groups;
  const Index bytes = 4 * (waves * of.all() + layers_again * of.layer) + 8 * waves * of.all();
  EXPECT_EQ(used["moved"]["collectives"], steps * collectives);
  EXPECT_EQ(used["moved"]["messages"], steps * collectives * 15);
  EXPECT_EQ(used["moved"]["sent"], steps * bytes / 16 * 15);

  const Json plan =
      succeed(1, Words{"plan", "--json", "--ranks=16"} + recipe + layout).results().at(0);
  EXPECT_EQ(plan["moved_per_step"]["messages"], collectives * 15);
  const Json shards = read_json_object(out / "checkpoints/step-00000002/manifest.json")["shards"];
  std::size_t pieces = 0;
  for (const Json& shard : shards) pieces += shard["pieces"].size();
  EXPECT_EQ(plan["limits"]["checkpoint_files"], shards.size());
  EXPECT_THAT(plan["limits"]["checkpoint_pieces"].get<std::size_t>(),
              AllOf(testing::Ge(pieces), testing::Lt(2 * pieces)));
}

TEST_F(ManyRanks, SixtyFourFormEightGroupsOfEight) {
  const Json used = expect_plain_bits(64, {"--zero=2", "--shard-size=8", "--wave=1"});
  const Elements of(8);
  const Index shard = of.all() / 8;
  expect_state(used, of.all(), shard);

  // Weights are gathered after loading and after each update. Gradients are scattered in each of a
  // step's two waves, and summed over the groups once.
  constexpr Index gathers = 1 + steps;
  constexpr Index scatters = 2 * steps;
  EXPECT_EQ(used["moved"]["collectives"], groups * (gathers + scatters + steps));
  EXPECT_EQ(used["moved"]["messages"], groups * (gathers + scatters + 2 * steps) * 7);
  EXPECT_EQ(used["moved"]["sent"],
            (4 * gathers + 8 * scatters) * shard * 7 + 2 * steps * 8 * shard / 8 * 7);
}

}  // namespace
}  // namespace lockstep::test
