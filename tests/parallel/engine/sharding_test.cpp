// Shards, sums and failures, on four ranks.
#include <atomic>
#include <fstream>
#include <numeric>

#include "parallel/engine/exact_sum.hpp"
#include "tests/support/session.hpp"
#include "tests/support/weight_file.hpp"

namespace lockstep::test {
namespace {

TEST(ShardMap, PaddingMayFillLateShards) {
  const ShardMap map({{"w", {5}, true, {}, ""}}, {0}, 4, 2);
  std::vector<Index> counts(4);
  for (int shard = 0; shard < 4; ++shard) {
    for (const Piece& piece : map.pieces(shard, 0, 2)) counts[shard] += piece.count;
  }
  EXPECT_THAT(counts, ElementsAre(2, 2, 1, 0));
}

TEST(ExactSum, KeepsTheSmallestTermsBesideTheLargest) {
  ExactSum sum;
  for (const double term : {0x1p48, 0x1p-88, 3.5, 0x1p-88}) sum.add(term);
  EXPECT_EQ(sum.value(), 0x1p48 + 3.5);
  sum.add(0x1p368 + 0x1p344);
  sum.add(0x1p56 + 0x1p8);
  EXPECT_THAT(std::vector(sum.digits().begin(), sum.digits().end()),
              ElementsAre(1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1 << 16, 1, 7 << 15, 0, 0, 2));
  EXPECT_EQ(sum.value(), 0x1p368 + 0x1p344);
}

TEST(FourRanksCommunicator, MovesMessagesOfManyPieces) {
  const int size = world().size();
  const Index part = 700'001;
  std::vector<std::int64_t> values(part * size);
  std::iota(values.begin(), values.end(), world().rank());
  std::vector<std::int64_t> summed = values;
  world().sum(summed);
  world().sum_own_part(values);
  world().gather_parts(std::as_writable_bytes(std::span(values)));
  EXPECT_TRUE(values == summed);
  EXPECT_EQ(summed.back(), (part * size - 1) * size + size * (size - 1) / 2);
}

TEST(FourRanksCommunicator, SumsByPartsWhateverIsLeftOver) {
  for (const Index count : {0, 3, 4, 1'200'003}) {
    std::vector<std::int64_t> values(count);
    std::iota(values.begin(), values.end(), world().rank() - 100);
    std::vector<std::int64_t> summed = values;
    world().sum(summed);
    world().sum_by_parts(values);
    EXPECT_TRUE(values == summed) << count;
  }
}

TEST(FourRanksCommunicator, GivesEveryRankTheFirstError) {
  try {
    world().together([] {
      if (world().rank() == 2) throw InputError("second");
      if (world().rank() == 3) throw Error("third");
    });
    ADD_FAILURE();
  } catch (const AgreedError& error) {
    EXPECT_STREQ(error.what(), "on rank 2: second");
    EXPECT_EQ(error.code(), ExitCode::bad_input);
  }
}

TEST(FourRanksLoss, IsTheMeanOverTargetsNotOverMicroBatches) {
  const Scratch scratch;
  const Path rows =
      scratch.write("rows.jsonl", "{\"input_ids\": [0, 1]}\n{\"input_ids\": [0, 2, 2, 2]}");
  const Path model = scratch.copy_model("untied", {{"vocab_size", 3}, {"rms_norm_eps", 1e-12}});
  const Inputs inputs = read_inputs(model, {"--data", rows, "--init=random", "--steps=1"});
  // The blocks add nothing to an embedding of ones, so token 1 always costs 4, and token 2 costs 1.
  const std::array logits{std::log(1 - std::exp(-4.0F) - std::exp(-1.0F)), -4.0F, -1.0F};
  const auto weights = [&](const TensorSpec& tensor, Index first, std::span<float> values) {
    std::ranges::fill(values, tensor.name.starts_with("model.layers") ? 0.0F : 1.0F);
    if (tensor.name != "lm_head.weight") return;
    for (float& value : values) value = logits.at(first++ / 36) / 36;
  };
  for (const Communicator& ranks : {alone(), world()}) {
    EXPECT_NEAR(Session(ranks, inputs, {.weights = weights}).train().at(0).loss, 1.75, 1e-5);
  }
}

TEST(FourRanksDivergence, OneInfinityOnOneRankStopsAllBeforeTheUpdate) {
  Kernels faulty = tuned_kernels();
  faulty.adamw = [](const ExecSpace&, const AdamWUpdate&) { ADD_FAILURE(); };
  if (world().rank() == 1) {
    faulty.add_embedding_gradient = [](const ExecSpace& where, Matrix gradient, const Token* tokens,
                                       Token /*frozen*/, Accumulator table) {
      gradient.store(0, 0, INFINITY);
      tuned_kernels().add_embedding_gradient(where, gradient, tokens, -1, table);
    };
  }
  for (const char* precision : {"fp32", "bf16"}) {
    const Inputs inputs =
        read_inputs(fixture("untied"), {"--data", fixture("rows.jsonl"), "--precision", precision});
    for (const Placement& placement : {Placement{},
                                       {1, 4},
                                       {2, 2},
                                       {3, 4},
                                       {3, 2, 1, Recompute::none, {Tier::disk, Tier::host}}}) {
      Session session(world(), inputs, {placement, &faulty});
      const Tensors before = session.weights();
      try {
        session.train();
        ADD_FAILURE();
      } catch (const AgreedError& error) {
        EXPECT_EQ(error.code(), ExitCode::diverged);
        EXPECT_THAT(error.what(), HasSubstr("gradient of model.embed_tokens.weight"));
      }
      EXPECT_TRUE(session.weights() == before);
    }
  }
}

TEST(FourRanksUpdate, AFailureOnOneRankEndsAllBeforeTheDigest) {
  Kernels faulty = tuned_kernels();
  if (world().rank() == 1) {
    faulty.adamw = [](const ExecSpace&, const AdamWUpdate&) { throw std::bad_alloc(); };
  }
  const Inputs inputs = read_inputs(fixture("tied"), {"--data", fixture("rows.jsonl")});
  EXPECT_THROW(Session(world(), inputs, {{1, 4}, &faulty}).train(), AgreedError);
}

TEST(FourRanksExport, AFailingWriterEndsAllRanks) {
  const Inputs inputs = read_inputs(fixture("tied"), {"--data", fixture("rows.jsonl")});
  const Topology topology = Topology::create(world(), 2);
  MpiCollectives collectives(topology);
  Waits waits;
  Engine engine(workload_of(inputs), {3, 2},
                {space(), tuned_kernels(), topology, collectives, waits});
  EXPECT_THROW(
      engine.save([](const TensorSpec&, Index, std::span<const float>) { throw Error("full"); }),
      AgreedError);
}

/// Counts gathers as they begin.
class CountedGathers : public MpiCollectives {
 public:
  using MpiCollectives::MpiCollectives;
  static inline std::atomic<int> gathers = 0;

  void gather_shards(std::span<std::byte> group, Among among) override {
    ++gathers;
    MpiCollectives::gather_shards(group, among);
  }
};

Setup counted(const Placement& placement, const Kernels& kernels) {
  CountedGathers::gathers = 0;
  return {placement, &kernels,
          [](const Topology& topology) { return std::make_unique<CountedGathers>(topology); }};
}

TEST(FourRanksWaves, GatherEachGroupOncePerPassOfAWave) {
  const Inputs inputs = read_inputs(
      fixture("untied"), {"--data", fixture("rows.jsonl"), "--global-batch=16", "--steps=1"});
  // A wave gathers four units forwards and the first block again backwards, less what a slot still
  // holds: the second block on the way back, and the first block when the next wave starts.
  for (const auto& [wave, wanted] : {std::pair{4, 5}, {1, 5 + 3 * 4}}) {
    Session(world(), inputs, counted({3, 4, wave}, tuned_kernels())).train();
    EXPECT_EQ(CountedGathers::gathers, wanted);
  }
}

TEST(FourRanksWaves, FetchTheNextGroupWhileAUnitComputes) {
  Kernels waiting = tuned_kernels();
  // Without prefetching, the first unit would wait here for the second gather in vain.
  waiting.gather_rows = [](const ExecSpace& where, Matrix table, const std::int32_t* rows,
                           Matrix out) {
    for (int tries = 0; CountedGathers::gathers < 2 && tries < 20'000; ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    EXPECT_GE(CountedGathers::gathers, 2);
    tuned_kernels().gather_rows(where, table, rows, out);
  };
  const Inputs inputs =
      read_inputs(fixture("untied"), {"--data", fixture("rows.jsonl"), "--steps=1"});
  Session(world(), inputs, counted({3, 4}, waiting)).train();
}

Index process_figure(const std::string& file, const std::string& name) {
  const std::string text = read_bytes("/proc/self/" + file);
  return std::stoll(text.substr(text.find(name) + name.size()));
}

TEST(FourRanksLoading, EachRankReadsAndHoldsItsSliceOnly) {
  const Scratch scratch;
  const Path folder = scratch.copy_model(
      "untied", {{"hidden_size", 256}, {"intermediate_size", 1280}, {"num_hidden_layers", 100}});
  const Model model = build_model(read_json_object(folder / "config.json"));
  const auto bytes = static_cast<double>(model.parameter_count() * 4);
  ASSERT_NEAR(bytes, 400e6, 10e6);
  const Path file = folder / "model.safetensors";
  write_weight_file(file, model.tensors, DType::fp32, {});
  resize_file(file, file_size(file) + model.parameter_count() * 4);

  const SafetensorsReader reader(folder);
  const Topology topology = Topology::create(world(), 4);
  MpiCollectives collectives(topology);
  std::ofstream("/proc/self/clear_refs") << "5";  // Resets the peak.
  const Index held_before = process_figure("status", "VmHWM:");
  const Index read_before = process_figure("io", "rchar:");
  Waits waits;
  Engine engine({model, DType::fp32, {1, 2}, {}}, {3, 4},
                {space(), tuned_kernels(), topology, collectives, waits});
  engine.load(std::bind_front(&SafetensorsReader::read, &reader));
  EXPECT_NEAR(static_cast<double>(process_figure("io", "rchar:") - read_before), bytes / 4, 2e6);
  // Beside the slice there are two gathered blocks of 4 MB and a staging buffer.
  EXPECT_LT(static_cast<double>(process_figure("status", "VmHWM:") - held_before) * 1024,
            bytes / 4 + 20e6);
}

}  // namespace
}  // namespace lockstep::test
