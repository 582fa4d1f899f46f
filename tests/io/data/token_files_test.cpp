// Token files of other programs, and those of `prepare`.
#include <fmt/core.h>

#include "io/examples/prepared_file.hpp"
#include "io/examples/record_chunks.hpp"
#include "tests/io/data/prepared_data.hpp"
#include "tests/io/data/token_formats.hpp"

namespace lockstep::test {
namespace {

std::string llmc_file(std::vector<std::int32_t> header, const std::string& values) {
  header.resize(256);
  return as_stored(header) + values;
}

Dataset read_with(const Words& first, const Words& beside, Index max_length) {
  const Scratch scratch;
  scratch.write(beside[0], beside[1]);
  return DataReader(fixture("untied"), rules_for(max_length), {})
      .read({scratch.write(first[0], first[1])});
}

const std::string narrow_ids = as_stored<std::uint16_t>({11, 12, 13, 14, 15});
const std::string wide_ids = as_stored<std::uint32_t>({11, 12, 13, 14, 15});

TEST(TokenFiles, AreCutIntoWindowsWhateverTheirHeaderAndWidth) {
  for (const Words& file : std::vector<Words>{
           {"a.npy", narrow_ids, "uint16 (bare)"},
           {"a.npy", wide_ids, "uint32 (bare)"},
           {"a.bin", llmc_file({20240520, 1, 5}, narrow_ids), "uint16 (llm.c)"},
           {"a.bin", llmc_file({20240801, 7, 5}, wide_ids), "uint32 (llm.c)"},
           {"a.npy", numpy_file("<i8", "(5,)", as_stored<Index>({11, 12, 13, 14, 15})),
            "int64 (numpy)"},
           {"a", numpy_file("<u2", "(5,)", narrow_ids), "uint16 (numpy)"}}) {
    const Dataset data = read_file(file[0], file[1], {}, rules_for(2));
    EXPECT_EQ(id_rows(data), (IdRows{{11, 12}, {13, 14}}));
    EXPECT_EQ(data.counts().targets, 2);
    EXPECT_THAT(data.notes(), ElementsAre(HasSubstr(file[2] + "; the last 1 fill no row")));
  }
  const Dataset table = read_file(
      "a.npy", numpy_file("<u2", "(2, 3)", narrow_ids + std::string(2, 0)), {}, rules_for(2));
  EXPECT_EQ(id_rows(table), (IdRows{{11, 12}, {14, 15}}));
  EXPECT_EQ(table.counts().cut_rows, 2);
  EXPECT_THAT(read_file("a.npy", narrow_ids + std::string(512, 0)).notes().back(),
              HasSubstr("run of zeros"));
}

TEST(TokenFiles, OfOlmoTakeTheirMask) {
  const Dataset data =
      read_with({"input_ids.npy", narrow_ids}, {"label_mask.npy", std::string("\0\0\1\1\0", 5)}, 5);
  EXPECT_THAT(data.example(0).labels, ElementsAre(-100, -100, 13, 14, -100));
  EXPECT_EQ(data.counts().targets, 2);
}

TEST(TokenFiles, OfMegatronKeepDocumentsApartAndLoseNoToken) {
  const std::string index = megatron_index(8, {3, 2}, {0, 6}, {0, 1, 2});
  ASSERT_EQ(index.size(), 82U);
  EXPECT_EQ(id_rows(read_with({"a.bin", narrow_ids}, {"a.idx", index}, 8)),
            (IdRows{{11, 12, 13}, {14, 15}}));
  const Dataset sentences = read_with(
      {"a.bin", wide_ids}, {"a.idx", megatron_index(4, {1, 3, 1}, {0, 4, 16}, {0, 2, 3})}, 3);
  EXPECT_EQ(id_rows(sentences), (IdRows{{11, 12, 13}, {13, 14}, {15}}));
  EXPECT_EQ(sentences.counts().targets, 3);
  EXPECT_EQ(sentences.counts().further_rows, 1);
  EXPECT_EQ(sentences.counts().rows_without_target, 1);
}

TEST(TokenFiles, OfMiniLlmHaveAPromptBeforeTheSeparator) {
  const Dataset data = read_with({"a.bin", as_stored<std::uint16_t>({5, 6, 65535, 7, 8, 65535, 9})},
                                 {"a.idx", megatron_index(8, {4, 3}, {0, 8}, {0})}, 8);
  EXPECT_EQ(id_rows(data), (IdRows{{5, 6, 7}, {8, 9}}));
  EXPECT_THAT(data.example(0).labels, ElementsAre(-100, -100, 7));
  EXPECT_EQ(data.counts().targets, 2);
}

TEST(TokenFiles, ThatAreBrokenAreRefused) {
  for (const Words& fault :
       std::vector<Words>{{narrow_ids + "x", "not a whole number of uint16"},
                          {as_stored<std::uint16_t>({11, 397}), "token id 397 at position 1"},
                          {llmc_file({20240520, 1, 6}, narrow_ids), "promises 6 tokens"},
                          {llmc_file({20240520, 2, 5}, narrow_ids), "version 1, found 2"},
                          {llmc_file({20240522, 1, 5}, narrow_ids), "multiple-choice"},
                          {numpy_file("<f4", "(5,)", wide_ids), "integers, found '<f4'"},
                          {numpy_file("<u2", "(1, 1, 5)", narrow_ids), "one or two dimensions"},
                          {numpy_file("<i8", "(2,)", as_stored<Index>({1, (Index{1} << 32) + 5})),
                           "4294967301"}}) {
    EXPECT_THAT(refusal([&] { read_file("a.bin", fault[0]); }),
                AllOf(HasSubstr("a.bin"), HasSubstr(fault[1])));
  }
  EXPECT_THAT(refusal([] { read_file("a.npy", wide_ids, {.token_bytes = 2}); }),
              HasSubstr("every second id"));
  for (const Words& fault :
       std::vector<Words>{{megatron_index(6, {5}, {0}, {0, 1}), "found 6"},
                          {megatron_index(8, {3, 3}, {0, 6}, {0, 2}), "at least 6 tokens"},
                          {megatron_index(8, {3}, {0}, {0, 1}), "lists 3 tokens"},
                          {megatron_index(8, {3, 2}, {0, 4}, {0, 2}), "sequence 2"},
                          {megatron_index(8, {3, 2}, {0, 6}, {0, 2}).substr(0, 50), "cut off"}}) {
    EXPECT_THAT(refusal([&] {
                  read_with({"a.bin", narrow_ids}, {"a.idx", fault[0]}, 8);
                }),
                AllOf(HasSubstr("a.idx"), HasSubstr(fault[1])));
  }
}

TEST(TokenFiles, OfAnySizeOpenWithoutBeingRead) {
  const Scratch scratch;
  const Path path = scratch.write("a.npy", narrow_ids);
  const File file = File::update(path);
  file.resize(Index{1} << 40);
  const auto open = [&] { return DataReader(fixture("untied"), rules_for(64), {}).read({path}); };
  const std::uint64_t before = open().fingerprint();
  file.write_at(1'000'000, std::as_bytes(std::span("\xff\x01", 2)));
  const Dataset data = open();
  EXPECT_EQ(data.fingerprint(), before);
  EXPECT_EQ(data.bytes(), 0);
  EXPECT_EQ(data.order(4, true, 0).rows_of(999).size(), 4U);
  EXPECT_THAT(refusal([&] { data.micro_batches(std::vector<Index>{7812}, 1); }),
              HasSubstr("a.npy row 7813 (from token 499968): token id 511 at position 32"));
  flip_byte(path, 0);
  EXPECT_NE(open().fingerprint(), before);
}

void write_prepared(const Path& from, const Path& to, const ExampleRules& rules) {
  prepare_with(DataReader(fixture("tied"), rules, {}, 2), {from}, to);
}

void expect_same_examples(const Path& text, const Path& prepared, const ExampleRules& rules) {
  const DataReader reader(fixture("tied"), rules, {});
  const Dataset wanted = reader.read({text});
  const Dataset found = reader.read({prepared});
  ASSERT_EQ(id_rows(found), id_rows(wanted));
  for (Index number = 0; number < wanted.examples(); ++number) {
    EXPECT_EQ(found.example(number).labels, wanted.example(number).labels);
    EXPECT_EQ(found.example(number).first_length, wanted.example(number).first_length);
    EXPECT_EQ(found.label_of(number), wanted.label_of(number));
  }
  EXPECT_EQ(found.fingerprint(), wanted.fingerprint());
  EXPECT_EQ(found.counts().targets, wanted.counts().targets);
  EXPECT_EQ(found.counts().cut_rows, wanted.counts().cut_rows);
}

TEST(PreparedFiles, GiveTheExamplesOfTheirTextUnderAnyLimits) {
  const Scratch scratch;
  const std::string chats = read_bytes(fixture("token-file-v1/records.jsonl"));
  for (const std::string& records : {chats, chats + R"({"input_ids": [5, 6], "labels": [5, 9]})"}) {
    const Path text = scratch.write("a.jsonl", records);
    write_prepared(text, scratch / "a.h5", rules_for(12));
    for (const ExampleRules& rules : {rules_for(12), rules_for(5), rules_for(999), {397, 40, 21}}) {
      expect_same_examples(text, scratch / "a.h5", rules);
    }
  }
  const Path pairs =
      scratch.write("a.csv", "text,text_pair,label\nthe ranks ranks,same bits,y\na,b,n\n");
  write_prepared(pairs, scratch / "a.h5", rules_for(4, true));
  expect_same_examples(pairs, scratch / "a.h5", rules_for(4, true));
  for (const auto& entry :
       {std::pair{rules_for(7, true), "--seq-len 4"}, {rules_for(4), "--task classify"}}) {
    EXPECT_THAT(
        refusal([&] { DataReader(fixture("tied"), entry.first, {}).read({scratch / "a.h5"}); }),
        HasSubstr(entry.second));
  }
  EXPECT_THAT(names_in(scratch / ""), ElementsAre("a.csv", "a.h5", "a.jsonl"));
  EXPECT_THAT(refusal([&] { write_prepared(pairs, pairs, rules_for(4, true)); }),
              HasSubstr("is not a token file"));
}

// Never regenerate this file: it stands for those that users have.
TEST(PreparedFiles, OfVersion1StillOpen) {
  for (const Index max_length : {16, 999}) {
    expect_same_examples(fixture("token-file-v1/records.jsonl"), fixture("token-file-v1/tokens.h5"),
                         rules_for(max_length));
  }
}

TEST(PreparedFiles, WarnOfATemplateThatCannotApplyToThem) {
  const auto notes = [](const std::string& choice) {
    return DataReader(fixture("tied"), rules_for(16), {.encoding = {.chat_template = choice}})
        .read({fixture("token-file-v1/tokens.h5")})
        .notes();
  };
  EXPECT_THAT(notes("alpaca"), ElementsAre(HasSubstr("--template alpaca does not apply")));
  EXPECT_THAT(notes("auto"), ElementsAre(testing::Not(HasSubstr("warning"))));
}

TEST(PreparedFiles, AreCheckedAgainstTheTokenizerAndForDamage) {
  const Scratch scratch;
  const Path model = scratch.copy_model("tied");
  const std::string stored = read_bytes(fixture("token-file-v1/tokens.h5"));
  const auto refusal_of = [&](const std::string& bytes) {
    return refusal(
        [&] { DataReader(model, rules_for(16), {}).read({scratch.write("a.h5", bytes)}); });
  };
  EXPECT_THAT(refusal_of(stored.substr(0, stored.size() - 9)), HasSubstr("damaged"));
  std::string changed = stored;
  changed[stored.find("\"targets\":") + 10] ^= 3;
  EXPECT_THAT(refusal_of(changed), HasSubstr("checksum"));
  changed = stored;
  changed[stored.find(as_stored<std::uint16_t>({5, 6, 7, 8}))] = 9;
  EXPECT_THAT(refusal_of(changed), HasSubstr("has changed"));
  EXPECT_THAT(
      refusal_of(read_bytes(fixture("checkpoint-v1/checkpoints/step-00000003/shard-00000.h5"))),
      HasSubstr("another HDF5 file"));
  Json tokenizer = read_json_object(model / "tokenizer.json");
  std::swap(tokenizer["model"]["vocab"]["a"], tokenizer["model"]["vocab"]["b"]);
  replace_file(model / "tokenizer.json", tokenizer.dump());
  EXPECT_THAT(refusal_of(stored), HasSubstr("another tokenizer"));
}

}  // namespace
}  // namespace lockstep::test
