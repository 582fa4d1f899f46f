// Every family, with dropout, LoRA and classifiers, on layouts that differ from one plain rank in
// every way at once.
#include <numeric>

#include "app/commands/command_line.hpp"
#include "io/weights/model_folder.hpp"
#include "tests/support/baseline.hpp"
#include "tests/support/families.hpp"

namespace lockstep::test {
namespace {

std::vector<Placement> far_placements() {
  const int ranks = world().size();
  return {{3, ranks, 2, Recompute::full, {Tier::host, Tier::host, Tier::host}, Stress{1}},
          {2, ranks, 1, Recompute::none, {Tier::disk, Tier::device, Tier::disk}, Stress{2}}};
}

std::vector<std::uint64_t> trained_bits(const Inputs& inputs, const Communicator& ranks,
                                        const Placement& placement) {
  std::vector<std::uint64_t> bits;
  for (const Step& step : Session(ranks, inputs, {placement}).train()) {
    bits.insert(bits.end(), {bits_as<std::uint64_t>(step.loss),
                             bits_as<std::uint64_t>(step.gradient_norm), step.digest});
  }
  return bits;
}

class FamilyLayouts : public testing::TestWithParam<std::string> {
 protected:
  const Family family{GetParam()};
};

// Released buffers hold NaN, so a new head or adapter that was never initialised would show.
TEST_P(FamilyLayouts, TrainToTheSameBits) {
  const std::vector<Placement> placements = far_placements();
  const Words packing =
      family.wanted.contains("greedy") ? Words{"--pack=true", "--seq-len=96"} : Words{};
  for (std::size_t i = 0; i < placements.size(); ++i) {
    const Inputs inputs = family.inputs(
        Words{"--global-batch=7", "--micro-batch=2", "--steps=2", "--lr=3e-3", "--loss-scale=256"} +
        (i == 0 ? Words{"--precision=fp32"} : Words{"--precision=fp16"} + packing));
    EXPECT_EQ(trained_bits(inputs, world(), placements[i]), trained_bits(inputs, alone(), {}))
        << describe(placements[i]);
  }
}

TEST_P(FamilyLayouts, TrainToTheSameBitsInLessMemory) {
  const bool has_adapters = family.inputs({}).recipe.lora.rank > 0;
  const Inputs inputs = family.inputs(
      Words{"--global-batch=4", "--steps=2", "--lr=3e-3", "--precision=bf16", "--optimizer=muon",
            "--moments=int8", has_adapters ? "--quantize=nf4" : "--quantize=none"});
  Placement compact{3,  world().size(), ceil_div(4, world().size()), Recompute::selective,
                    {}, Stress{3}};
  compact.compact_gradients = compact.compact_weights = true;
  EXPECT_EQ(trained_bits(inputs, world(), compact), trained_bits(inputs, alone(), {}));
}

// A spot check compares these, so poison or another rank's sums in one would be a false alarm.
TEST_P(FamilyLayouts, ProbeToTheSameReadings) {
  const Inputs inputs = family.inputs({"--micro-batch=2", "--precision=bf16"});
  const auto readings = [&](const Communicator& ranks, const Placement& placement) {
    Session session(ranks, inputs, {placement});
    const std::vector<MicroBatch> step = session.all_batches();
    std::map<std::string, std::uint64_t> checksums;
    for (const Reading& reading : session.engine().probe(step, &step.back(), 1, true)) {
      EXPECT_TRUE(reading.is_sound) << reading.what;
      checksums[reading.what] += reading.checksum;
    }
    return checksums;
  };
  const auto plain = readings(alone(), {});
  EXPECT_NE(plain.at("the loss"), 0U);
  EXPECT_EQ(readings(world(), far_placements().front()), plain);
}

INSTANTIATE_TEST_SUITE_P(All, FamilyLayouts, testing::ValuesIn(Family::names()),
                         [](const auto& given) { return given.param; });

TEST(FamilyLayoutsOnChats, WithToolsWeightsColumnsAndCutsGiveTheSameBits) {
  const Inputs inputs =
      read_inputs(fixture("tied"),
                  {"--data", fixture("tool-chats.jsonl"),
                   "--columns=messages=talk,tools=offer,label=good", "--template=chatml-tools",
                   "--cut=both", "--seq-len=400", "--global-batch=5", "--steps=2", "--lr=3e-3"});
  ASSERT_EQ(inputs.data.rows(), 5);
  ASSERT_GT(inputs.data.counts().cut_rows, 0);
  const auto digest = [&](const Communicator& ranks, const Placement& placement) {
    return Session(ranks, inputs, {placement}).train().back().digest;
  };
  EXPECT_EQ(digest(world(), far_placements().front()), digest(alone(), {}));
}

/// Weights that a model's files lack. Each run gets inputs of its own, which remember no mean.
class FamilyLayoutsWithNewWeights : public testing::Test {
 protected:
  /// Patterned weights, less those with `left_out` in their names, and a tokenizer of 397 tokens.
  Path write_model(const std::string& family, const Json& changes, const ModelChoices& choices = {},
                   const std::string& left_out = "?") const {
    Json config = read_json_object(fixture(family) / "config.json");
    config.update(changes);
    std::vector<TensorSpec> tensors = build_model(config, choices).tensors;
    std::erase_if(tensors, [&](const TensorSpec& tensor) {
      return tensor.name.find(left_out) != std::string::npos;
    });
    Path folder = unused_name(scratch / "model");
    ModelExport model(folder, tensors, DType::fp32,
                      companion_files(fixture("tied"), config, DType::fp32));
    for (const TensorSpec& tensor : tensors) {
      std::vector<float> values(tensor.elements());
      patterned_weights(tensor, 0, values);
      model.append(tensor, values);
    }
    model.publish();
    return folder;
  }

  static void expect_same_bits(const Path& folder, const Words& options) {
    const std::vector<Placement> placements = far_placements();
    for (std::size_t i = 0; i < placements.size(); ++i) {
      const Words recipe = options + Words{"--global-batch=3", "--steps=2", "--lr=3e-3",
                                           i == 0 ? "--lora-rank=2" : "--precision=bf16"};
      EXPECT_EQ(trained_bits(read_inputs(folder, recipe), world(), placements[i]),
                trained_bits(read_inputs(folder, recipe), alone(), {}))
          << describe(placements[i]);
    }
  }

  static std::vector<float> initial(const Inputs& inputs, const std::string& name) {
    const TensorSpec& tensor = *std::ranges::find(inputs.model.tensors, name, &TensorSpec::name);
    std::vector<float> values(tensor.elements());
    // In pieces that cut through rows, as shards do.
    for (Index first = 0; first < tensor.elements(); first += 1000) {
      inputs.initial_weights(
          tensor, first,
          std::span(values).subspan(first, std::min<Index>(1000, tensor.elements() - first)));
    }
    return values;
  }

  Scratch scratch;
};

TEST_F(FamilyLayoutsWithNewWeights, RowsOfAddedTokensStartFromTheMean) {
  const Words options{
      "--add-tokens=<|a|>,<|turn|>,<|b|>", "--data",
      scratch.write("texts.txt", "<|a|>one<|b|>\n<|turn|> two <|b|>\nthree<|a|>\n")};
  // The tables lack both rows, have one to spare, or have more than enough.
  for (const Index stored : {397, 398, 416}) {
    const bool is_tied = stored == 397;
    const Path folder = write_model(
        "tied", {{"vocab_size", stored}, {"tie_word_embeddings", is_tied}, {"pad_token_id", -1}});
    const Inputs inputs = read_inputs(folder, options);
    EXPECT_EQ(inputs.config["vocab_size"], std::max<Index>(stored, 399));
    EXPECT_EQ(inputs.config["pad_token_id"], stored < 399 ? stored - 1 : -1);
    for (const TensorId id : {inputs.model.embedding_table, inputs.model.head_table}) {
      const TensorSpec& table = inputs.model.tensors[id];
      const Index width = table.columns();
      std::vector<float> wanted(table.elements());
      patterned_weights(table, 0, wanted);
      for (Index column = 0; column < width; ++column) {
        double sum = 0;
        for (Index row = 0; row < 397; ++row) sum += wanted[row * width + column];
        wanted[397 * width + column] = wanted[398 * width + column] = static_cast<float>(sum / 397);
      }
      EXPECT_TRUE(initial(inputs, table.name) == wanted) << table.name << " of " << stored;
    }
    if (stored < 399) expect_same_bits(folder, options);
  }
}

TEST_F(FamilyLayoutsWithNewWeights, APoolerIsNewOnlyBesideANewHead) {
  const auto write_bert = [&](const char* kind) {
    return write_model("families/bert", {{"architectures", Json::array({kind})}},
                       {Task::classify, 3}, "pooler");
  };
  const Words options{"--task=classify", "--labels=0,1,2", "--data",
                      fixture("labelled-rows.jsonl")};
  const Path tagger = write_bert("BertForTokenClassification");
  const Inputs inputs = read_inputs(tagger, options + Words{"--lora-rank=2"});
  EXPECT_THAT(inputs.notes,
              ElementsAre(HasSubstr("the layer classifier"), HasSubstr("has no pooler")));
  const Inputs random = read_inputs(tagger, options + Words{"--init=random"});
  for (const char* name :
       {"bert.pooler.dense.weight", "bert.pooler.dense.bias", "classifier.weight"}) {
    EXPECT_TRUE(initial(inputs, name) == initial(random, name)) << name;
    EXPECT_FALSE(std::ranges::find(inputs.model.tensors, name, &TensorSpec::name)->frozen);
  }
  expect_same_bits(tagger, options);

  const auto missing = HasSubstr("tensor bert.pooler.dense.weight of shape [32, 32] is missing");
  EXPECT_THAT(refusal([&] { read_inputs(write_bert("BertForSequenceClassification"), options); }),
              missing);
  const Options typed = parse_options(Command::eval, options + Words{"--model", tagger});
  EXPECT_THAT(refusal([&] { Inputs::read(Recipe::read(typed, Command::eval)); }), missing);
}

TEST(FamilyLayoutsGenerating, GivesTheSameTokens) {
  Inputs inputs = Family("gpt2_lora").inputs({"--precision=fp16"});
  std::vector<std::vector<Token>> prompts;
  for (Token length = 1; length <= 7; ++length) prompts.emplace_back(length, length * 9);
  // With an eighth of all tokens ending a sequence, the ranks run out of work at different times.
  GenerationSettings settings{{0.9, 100, 0.95}, 9, 2, 14, 5, std::vector<Token>(50)};
  std::iota(settings.end_tokens.begin(), settings.end_tokens.end(), 0);
  const std::vector<Continuation> plain = generated(alone(), inputs, settings, prompts);
  const auto complete = std::ranges::count(plain, true, &Continuation::is_complete);
  EXPECT_TRUE(complete > 0 && complete < 7) << complete;
  for (const Placement& placement : far_placements()) {
    EXPECT_TRUE(generated(world(), inputs, settings, prompts, placement) == plain)
        << describe(placement);
  }
  ++settings.seed;
  EXPECT_FALSE(generated(alone(), inputs, settings, prompts) == plain);
}

}  // namespace
}  // namespace lockstep::test
