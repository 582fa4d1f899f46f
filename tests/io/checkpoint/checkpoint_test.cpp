#include <numeric>

#include "io/checkpoint/checkpoints.hpp"
#include "io/checkpoint/reader.hpp"
#include "io/checkpoint/shard_writer.hpp"
#include "io/checkpoint/tensor_gaps.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

/// One tensor of five blocks less an element, in shards of 2, 2, 1 and 0 blocks.
class StoredCheckpoint : public testing::Test {
 protected:
  static constexpr Index count = 5 * block_size - 1;

  static std::vector<float> values_of(int state) {
    std::vector<float> values(count);
    std::iota(values.begin(), values.end(), static_cast<float>(state * count));
    return values;
  }

  void SetUp() override {
    manifest.progress = {7, 6, {1, 2}, LossScale{1024, 3}};
    for (const char* part : {"recipe", "config", "fingerprints"}) manifest.identity[part]["a"] = 1;
    manifest.tensors = {{"w", {count}, true, {}, ""}};
    manifest.states = {{"master"}, {"first_moment"}, {"second_moment"}};
    const Path partial = checkpoints.partial(7, "job");
    for (int shard = 0; shard < 4; ++shard) {
      const Index first = 2 * block_size * shard;
      std::vector<StoredPiece> pieces;
      if (first < count) pieces.push_back({0, first, std::min(2 * block_size, count - first)});
      ShardWriter writer(partial, shard, manifest, pieces);
      writer.open(7, {{"config.json", "{}"}, {"empty", ""}});
      for (const StoredPiece& piece : pieces) {
        for (const int state : {2, 0, 1}) {
          const std::vector<float> values = values_of(state);
          writer.write(manifest.states[state].name, 0, first,
                       std::as_bytes(std::span(values).subspan(first, piece.count)));
        }
      }
      writer.close();
      manifest.shards.push_back(writer.shard());
    }
    checkpoints.publish(partial, manifest);
  }

  std::array<std::vector<float>, 3> read_all() const {
    CheckpointReader reader(folder);
    reader.open_all_shards();
    std::array<std::vector<float>, 3> states;
    for (int state = 0; state < 3; ++state) {
      reader.scan(manifest.states[state].name,
                  [&](const TensorSpec&, std::span<const float> values) {
                    states[state].insert(states[state].end(), values.begin(), values.end());
                  });
    }
    return states;
  }

  Scratch scratch;
  Checkpoints checkpoints{scratch / ""};
  Path folder = checkpoints.of_step(7);
  Manifest manifest;
};

TEST_F(StoredCheckpoint, ReturnsExactlyWhatItsUnevenShardsWereGiven) {
  EXPECT_THAT(read_all(), ElementsAre(values_of(0), values_of(1), values_of(2)));
  CheckpointReader reader(folder);
  EXPECT_EQ(reader.manifest().to_text(), manifest.to_text());
  EXPECT_EQ(reader.manifest().progress.loss_scale.value().scale, 1024);
  EXPECT_EQ(reader.small_files(), (SmallFiles{{"config.json", "{}"}, {"empty", ""}}));
}

TEST_F(StoredCheckpoint, VerifiesOnlyOnceEveryElementIsRead) {
  CheckpointReader reader(folder);
  std::vector<float> values(count);
  reader.read("first_moment", 0, 3 * block_size,
              std::as_writable_bytes(std::span(values).subspan(3 * block_size)));
  EXPECT_THROW(reader.verify("first_moment"), Damage);
  reader.read("first_moment", 0, 0,
              std::as_writable_bytes(std::span(values).first(3 * block_size)));
  reader.verify("first_moment");
  EXPECT_EQ(values, values_of(1));
}

TEST_F(StoredCheckpoint, IsComparedByTheNamesOfItsStates) {
  Manifest other = manifest;
  other.states = {{"master"}, {"second_moment"}, {"momentum"}};
  const Path partial = checkpoints.partial(8, "job");
  ShardWriter writer(partial, 0, other, {{0, 0, count}});
  writer.open(8, {});
  for (const auto& [name, state] :
       {std::pair{"master", 0}, {"second_moment", 2}, {"momentum", 1}}) {
    const std::vector<float> values = values_of(state);
    writer.write(name, 0, 0, std::as_bytes(std::span(values)));
  }
  writer.close();
  other.progress.step = 8;
  other.shards = {writer.shard()};
  checkpoints.publish(partial, other);

  const auto missing_on = [](int side, const char* state) {
    std::array<std::vector<Index>, 2> shapes{{{count}, {count}}};
    shapes.at(side).clear();
    return AllOf(testing::Field(&TensorGap::state, state),
                 testing::Field(&TensorGap::shapes, shapes));
  };
  EXPECT_THAT(compare_tensors({folder, checkpoints.of_step(8)}).differing,
              ElementsAre(missing_on(1, "first_moment"), missing_on(0, "momentum")));
}

TEST_F(StoredCheckpoint, ListsItsStatesOnlyIfTheyAreNotAdamWs) {
  EXPECT_FALSE(Json::parse(manifest.to_text()).contains("states"));
  for (const auto& [states, fault] : std::vector<std::pair<States, std::string>>{
           {{{"master"}, {"momentum"}}, "one checksum for each state"},
           {{{"master"}, {"momentum"}, {"momentum"}}, "a state twice"}}) {
    manifest.states = states;
    replace_file(folder / manifest_name, manifest.to_text());
    EXPECT_THAT([&] { Manifest::read(folder); }, testing::ThrowsMessage<Damage>(HasSubstr(fault)));
  }
}

TEST_F(StoredCheckpoint, KeepsNarrowStatesHoweverTheyAreCutAndNoticesAFlippedByte) {
  const States narrow{{"master"},
                      {"halves", StateType::bf16},
                      {"codes", StateType::codes},
                      {"scales", StateType::scales}};
  manifest.tensors.push_back({"small", {3}, true, {}, ""});
  manifest.set_states(
      [&](const TensorSpec& tensor) { return tensor.name == "w" ? narrow : States{{"master"}}; });
  const std::vector<float> values = values_of(1);
  const auto part_of = [](const State& state, auto all, Index first, Index end) {
    return all.first(state.bytes_of(end)).subspan(state.bytes_of(first));
  };
  const Path partial = checkpoints.partial(8, "job");
  manifest.shards.clear();
  for (const auto& pieces : {std::vector<StoredPiece>{{0, 0, block_size}, {1, 0, 3}},
                             {{0, block_size, count - block_size}}}) {
    ShardWriter writer(partial, static_cast<int>(manifest.shards.size()), manifest, pieces);
    writer.open(8, {});
    for (const StoredPiece& piece : pieces) {
      for (const State& state : std::span(narrow).first(piece.tensor == 0 ? narrow.size() : 1)) {
        writer.write(state.name, piece.tensor, piece.first,
                     part_of(state, std::as_bytes(std::span(values)), piece.first,
                             piece.first + piece.count));
      }
    }
    writer.close();
    manifest.shards.push_back(writer.shard());
  }
  manifest.progress.step = 8;
  checkpoints.publish(partial, manifest);
  EXPECT_EQ(manifest.summary()["format_version"], 2);

  const auto read_in_other_parts = [&] {
    CheckpointReader reader(checkpoints.of_step(8));
    for (const State& state : std::span(narrow).subspan(1)) {
      std::vector<std::byte> found(state.bytes_of(count));
      reader.read(state.name, 0, 3 * block_size,
                  part_of(state, std::span(found), 3 * block_size, count));
      reader.read(state.name, 0, 0, part_of(state, std::span(found), 0, 3 * block_size));
      reader.verify(state.name);
      EXPECT_EQ(memcmp(found.data(), values.data(), found.size()), 0) << state.name;
    }
    reader.scan("master");
  };
  read_in_other_parts();
  const Path file = checkpoints.of_step(8) / "shard-00001.h5";
  for (Index at = static_cast<Index>(file_size(file)) - 1; at >= 0; at -= 1021) {
    flip_byte(file, at);
    EXPECT_THAT(read_in_other_parts, testing::ThrowsMessage<Damage>(HasSubstr(file))) << at;
    flip_byte(file, at);
  }
}

TEST_F(StoredCheckpoint, NamesTheFileOfAFlippedByteWhereverItIs) {
  for (const auto& [name, stride] : {std::pair{"manifest.json", 7}, {"shard-00002.h5", 381}}) {
    const Path file = folder / name;
    for (Index at = static_cast<Index>(file_size(file)) - 1; at >= 0; at -= stride) {
      flip_byte(file, at);
      EXPECT_THAT([&] { read_all(); }, testing::ThrowsMessage<Damage>(HasSubstr(file))) << at;
      flip_byte(file, at);
    }
  }
}

TEST_F(StoredCheckpoint, IsNotPublishedWithAShardThatAnotherNodeKeptToItself) {
  const Path partial = checkpoints.partial(8, "job");
  copy(folder, partial);
  remove(partial / manifest_name);
  remove(partial / "shard-00001.h5");
  manifest.progress.step = 8;
  EXPECT_THAT([&] { checkpoints.publish(partial, manifest); },
              testing::ThrowsMessage<Error>(HasSubstr("that all nodes share")));
  EXPECT_THAT(checkpoints.steps(), ElementsAre(7));
}

TEST_F(StoredCheckpoint, IsNotPublishedWithAManifestThatDoesNotReadBack) {
  const Path partial = checkpoints.partial(8, "job");
  copy(folder, partial);
  remove(partial / manifest_name);
  manifest.progress.step = 8;
  manifest.shards[1].pieces.clear();
  EXPECT_THAT([&] { checkpoints.publish(partial, manifest); },
              testing::ThrowsMessage<Error>(HasSubstr("could not be resumed")));
  EXPECT_THAT(checkpoints.steps(), ElementsAre(7));
}

TEST_F(StoredCheckpoint, MayHaveAnyNumberOfPieces) {
  constexpr Index shards = 1000;
  constexpr Index tensors = 700;
  manifest.tensors.assign(tensors, {"w", {shards * block_size}, true, {}, ""});
  manifest.shards.assign(shards, {"shard", 1, 1});
  for (Index number = 0; number < shards * tensors; ++number) {
    const Index shard = number / tensors;
    manifest.shards[shard].pieces.push_back(
        {number % tensors, shard * block_size, block_size, {3, 2, 1}});
  }
  replace_file(folder / manifest_name, manifest.to_text());
  EXPECT_EQ(Manifest::read(folder).digest(), 3 * shards * tensors);
}

TEST_F(StoredCheckpoint, AFlippedBitInTheVersionIsDamageAndAFailedReadIsNone) {
  std::string text = manifest.to_text();
  const std::string_view version = "\"format_version\": 1";
  text[text.find(version) + version.size() - 1] = '3';
  replace_file(folder / manifest_name, text);
  EXPECT_THROW(Manifest::read(folder), Damage);
  remove(folder / manifest_name);
  create_directory(folder / manifest_name);
  EXPECT_THROW(Manifest::read(folder), InputError);
}

TEST_F(StoredCheckpoint, OnlyOlderOnesAreDeleted) {
  for (const char* name : {"step-00000003", "step-100000000", "step-00000002.copy", "step-1"}) {
    create_directory(scratch / "checkpoints" / name);
  }
  checkpoints.keep_newest(2);
  EXPECT_THAT(names_in(scratch / "checkpoints"),
              ElementsAre("step-00000002.copy", "step-00000007", "step-1", "step-100000000"));
}

}  // namespace
}  // namespace lockstep::test
