// Token files in which only some tokens are targets: those with a mask, and MiniLLM's.
#include "io/data/data_paths.hpp"
#include "tests/io/data/token_formats.hpp"

namespace lockstep::test {
namespace {

using NamedBytes = std::vector<std::pair<std::string, std::string>>;

const std::string five_ids = as_stored<std::uint16_t>({11, 12, 13, 14, 15});
const std::string five_flags("\0\0\1\1\0", 5);

ExampleRules first_rules_for(Index max_length) {
  ExampleRules rules = rules_for(max_length);
  rules.follows_first_release = true;
  return rules;
}

Dataset read_tokens_at(const Path& path, const ExampleRules& rules) {
  return DataReader(fixture("untied"), rules, {}).read({path});
}

Dataset read_first_of(const NamedBytes& files, const ExampleRules& rules = rules_for(5)) {
  const Scratch scratch;
  for (const auto& [name, bytes] : files) scratch.write(name, bytes);
  return read_tokens_at(scratch / files[0].first, rules);
}

TEST(MaskedTokens, FindTheirMaskByItsName) {
  for (const Words& pair : std::vector<Words>{
           {"token_ids_part_0003.npy", "labels_mask_part_0003.npy", five_flags},
           {"train_input_ids.npy", "train_loss_mask.npy", numpy_file("|b1", "(5,)", five_flags)},
           {"tokens.npy", "mask.npy", numpy_file("<i8", "(5,)", as_stored<Index>({0, 0, 1, 1, 0}))},
           {"train.bin", "train_assistant_masks.bin", five_flags}}) {
    const NamedBytes files{{pair[0], five_ids}, {pair[1], pair[2]}};
    const Dataset data = read_first_of(files);
    EXPECT_THAT(data.example(0).labels, ElementsAre(-100, -100, 13, 14, -100));
    EXPECT_THAT(data.notes().front(), HasSubstr("with " + pair[1]));
    EXPECT_EQ(data.token_files().size(), 2U);
    EXPECT_EQ(read_first_of(files, first_rules_for(5)).counts().targets, 4);
  }
}

TEST(MaskedTokens, AreRefusedWithACompanionThatCannotBeHonoured) {
  const std::pair<std::string, std::string> part{"token_ids_part_1.npy", five_ids};
  const std::pair<std::string, std::string> mask{"labels_mask_part_1.npy", five_flags};
  for (const auto& entry : std::vector<std::pair<NamedBytes, std::string>>{
           {{mask, part}, "it describes token_ids_part_1.npy"},
           {{mask}, "named as a mask"},
           {{{"a.npy", numpy_file("|b1", "(5,)", five_flags)}}, "array of booleans"},
           {{part, {"labels_mask_part_0.npy", five_flags}}, "labels_mask_part_1.npy, is missing"},
           {{part, {mask.first, "\1\1"}}, "expected 5 entries like token_ids_part_1.npy, found 2"},
           {{part, {mask.first, "\1\1\2\1\1"}}, "expected 0 or 1 at position 2"},
           {{part, mask, {"loss_mask_part_1.npy", five_flags}}, "two masks"},
           {{part, mask, {"token_ids_part_1.csv.gz", "0,3\n"}}, "end at token 3 of 5"},
           {{part, mask, {"token_ids_part_1.csv.gz", "0,3\n2,5\n"}}, "line 2: expected a document"},
           {{part, mask, {"token_ids_part_1.csv.gz", "start,end\n"}}, "line 1: expected"},
           {{{"input_ids.npy", five_ids}, {"labels.npy", five_ids}}, "labels.npy lies beside it"},
           {{{"input_ids.npy", five_ids}, {"attention_mask.npy", five_flags}},
            "attention_mask.npy"},
           {{{"a.bin", five_ids},
             {"a.idx", megatron_index(8, {5}, {0}, {0, 1})},
             {"a_mask.bin", five_flags}},
            "a_mask.bin cannot be honoured"}}) {
    EXPECT_THAT(refusal([&] { read_first_of(entry.first); }), HasSubstr(entry.second));
  }
}

TEST(MaskedTokens, AreAllThatIsReadOfTheirFolder) {
  const Scratch olmo;
  const Path tokens = StoredChats(3).as_open_instruct(olmo);
  olmo.write("dataset_statistics.json", "{}");
  olmo.write("dataset_statistics.txt", "3 chats");
  const Scratch minillm;
  const Path sequences = StoredChats(3).as_minillm(minillm);
  minillm.write("train.jsonl", "{}");
  const auto files = [](const Path& name, bool follows_first_release = false) {
    RecordFormat format;
    format.encoding.follows_first_release = follows_first_release;
    return files_of(expand_data_paths({name}, DataUse::training, format));
  };
  EXPECT_THAT(files(olmo / ""), ElementsAre(tokens));
  EXPECT_THAT(files(olmo / "*.npy"), ElementsAre(tokens));
  EXPECT_THAT(files(olmo / "*.npy", true), ElementsAre(olmo / "labels_mask_part_0000.npy", tokens));
  EXPECT_THAT(files(minillm / ""), ElementsAre(sequences));
}

TEST(MaskedTokens, GiveTheExamplesOfTheirRecords) {
  const Scratch scratch;
  const StoredChats chats(60);
  for (const ExampleRules& rules : {rules_for(64), rules_for(9), {397, 9, 3}}) {
    const Dataset wanted = DataReader(fixture("tied"), rules, {}).read({chats.as_records(scratch)});
    for (const Path& path : {chats.as_open_instruct(scratch), chats.as_minillm(scratch)}) {
      const Dataset found = read_tokens_at(path, rules);
      EXPECT_EQ(id_rows(found), id_rows(wanted));
      EXPECT_EQ(found.fingerprint(), wanted.fingerprint());  // It covers the labels.
      EXPECT_EQ(found.counts().targets, wanted.counts().targets);
      EXPECT_FALSE(found.counts().is_estimated);
    }
  }
}

TEST(MaskedTokens, AreCountedFromSamplesIfTheyAreMany) {
  const Scratch scratch;
  const StoredChats chats(27'500);
  const Path sequences = chats.as_minillm(scratch);
  const Dataset exact = read_tokens_at(sequences, first_rules_for(12));
  EXPECT_FALSE(exact.counts().is_estimated);
  for (const Path& path : {chats.as_open_instruct(scratch), sequences}) {
    const Dataset data = read_tokens_at(path, rules_for(12));
    EXPECT_TRUE(data.counts().is_estimated);
    ASSERT_EQ(data.examples(), exact.examples());
    EXPECT_NEAR(data.counts().targets, exact.counts().targets, 0.1 * exact.counts().targets);
    EXPECT_EQ(data.counts().longest_row, 12);
    EXPECT_EQ(data.example(27'499).labels, exact.example(27'499).labels);
    flip_byte(path, 0);
    EXPECT_NE(read_tokens_at(path, rules_for(12)).fingerprint(), data.fingerprint());
  }
}

TEST(MaskedTokens, OfAnySizeOpenWithoutBeingRead) {
  const Scratch scratch;
  const Path tokens = scratch.write("input_ids.npy", five_ids);
  File::update(tokens).resize(Index{1} << 40);
  File::update(scratch.write("label_mask.npy", five_flags)).resize(Index{1} << 39);
  const Dataset data = read_tokens_at(tokens, rules_for(64));
  EXPECT_EQ(data.counts().tokens, Index{1} << 39);
  EXPECT_GT(data.counts().targets, 0);
  EXPECT_EQ(data.bytes(), 0);
}

TEST(MaskedTokens, OfMiniLlmMayHaveAnyOfItsSeparators) {
  for (const auto& [code, separator] :
       {std::pair{'\4', UINT32_MAX}, {'\4', INT32_MAX}, {'\11', UINT32_MAX}}) {
    const Dataset data =
        read_first_of({{"a.bin", as_stored<std::uint32_t>({5, 6, separator, 7, 8, separator, 9})},
                       {"a.idx", megatron_index(code, {4, 0, 3}, {0, 16, 16}, {0})}});
    EXPECT_EQ(id_rows(data), (IdRows{{5, 6, 7}, {8, 9}}));
    EXPECT_THAT(data.example(0).labels, ElementsAre(-100, -100, 7));
  }
}

TEST(TokenFiles, OfMegatronDidNotOverlapInTheFirstRelease) {
  const NamedBytes files{{"a.bin", five_ids}, {"a.idx", megatron_index(8, {5}, {0}, {0, 1})}};
  EXPECT_EQ(id_rows(read_first_of(files, first_rules_for(3))), (IdRows{{11, 12, 13}, {14, 15}}));
  EXPECT_EQ(id_rows(read_first_of(files, rules_for(3))), (IdRows{{11, 12, 13}, {13, 14, 15}}));
}

}  // namespace
}  // namespace lockstep::test
