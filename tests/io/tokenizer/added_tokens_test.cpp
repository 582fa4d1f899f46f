// Tokens that a user adds, the lists of ranks of Mistral and Qwen, and their exported files.
#include <sstream>

#include "io/chat/exported_tokenizer.hpp"
#include "io/tokenizer/tokenizer_files.hpp"
#include "io/weights/model_folder.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

class AddedToTokenizer : public testing::Test {
 protected:
  static TextEncoder adding(const Path& folder, const Words& tokens) {
    return {folder, EncoderSettings{.added_tokens = tokens}};
  }
  static std::vector<Token> in_data(const TextEncoder& encoder, const std::string& text) {
    const Tokenizer& tokenizer = encoder.files().tokenizer;
    return tokenizer.encode(tokenizer.as_plain_text(text));
  }

  Path exported(const Path& folder, const TextEncoder& encoder) {
    SmallFiles files = companion_files(folder, Json::object(), DType::fp32);
    if (exists(folder / "config.json")) files["config.json"] = read_bytes(folder / "config.json");
    export_tokenizer(encoder, {}, files);
    Path copy = scratch / ("export-" + std::to_string(exports_++));
    write_small_files(copy, files);
    return copy;
  }

  /// The same tokens and the same fingerprint, with no option.
  void expect_same_after_export(const Path& folder, const TextEncoder& encoder) {
    const TextEncoder again = adding(exported(folder, encoder), {});
    const std::string text = "<|a|>The work, 1234 caf\u00e9s </s> <note> [NEW] of<|a|>\n\n";
    EXPECT_EQ(again.text(text).ids, encoder.text(text).ids);
    EXPECT_EQ(again.files().tokenizer.size(), encoder.files().tokenizer.size());
    EXPECT_EQ(again.files().named_tokens, encoder.files().named_tokens);
    EXPECT_EQ(again.vocabulary_fingerprint(), encoder.vocabulary_fingerprint());
  }

  /// The fixture's ranks after 30 special tokens. The model leaves out the last `unused` of them.
  Json tekken(int unused = 0) const {
    Json vocab = Json::array();
    std::istringstream lines(ranks);
    std::string bytes;
    for (int rank = 0; lines >> bytes >> rank;)
      vocab[rank] = {{"rank", rank}, {"token_bytes", bytes}};
    return {{"config",
             {{"pattern", R"( ?\p{L}+|\p{N}|\s+|[^\s\p{L}\p{N}]+)"},
              {"default_vocab_size", 30 + vocab.size() - unused},
              {"default_num_special_tokens", 30},
              {"version", "v3"}}},
            {"vocab", vocab}};
  }
  Path write_tekken(const Json& file) const {
    return scratch.write("mistral/tekken.json", file.dump()).parent_path();
  }

  Scratch scratch;
  const std::string ranks = read_bytes(fixture("text/tiktoken/cl100k_base.tiktoken"));
  const Index rank_count = std::ranges::count(ranks, '\n');

 private:
  int exports_ = 0;
};

TEST_F(AddedToTokenizer, TakeTheNextIdsInEveryFormatAndOutliveAnExport) {
  for (const std::string name : {"text/merges", "text/metaspace", "text/sentencepiece",
                                 "text/tiktoken", "text/wordpiece", "tied"}) {
    SCOPED_TRACE(name);
    const Path folder = fixture(name);
    const TextEncoder plain = adding(folder, {});
    const auto first = static_cast<Token>(plain.files().tokenizer.size());
    EXPECT_NE(plain.files().tokenizer.spelling_of(first - 1), "");
    EXPECT_EQ(plain.files().tokenizer.spelling_of(first), "");

    const TextEncoder grown = adding(folder, {"<|a|>", "[NEW]"});
    EXPECT_THAT(in_data(grown, "[NEW]<|a|>"), ElementsAre(first + 1, first));
    EXPECT_EQ(grown.decode(std::vector{first}, true), "");
    EXPECT_NE(grown.vocabulary_fingerprint(), plain.vocabulary_fingerprint());
    EXPECT_NE(grown.vocabulary_fingerprint(),
              adding(folder, {"[NEW]", "<|a|>"}).vocabulary_fingerprint());
    expect_same_after_export(folder, grown);

    const Path copy = exported(folder, grown);
    EXPECT_EQ(adding(copy, {"<|a|>"}).vocabulary_fingerprint(), grown.vocabulary_fingerprint());
    const TextEncoder further = adding(copy, {"<|a|>", "<|b|>"});
    EXPECT_THAT(in_data(further, "<|b|>[NEW]"), ElementsAre(first + 2, first + 1));
    expect_same_after_export(copy, further);
  }
}

TEST_F(AddedToTokenizer, AreTheOnlySpecialTokensThatDataSpells) {
  const TextEncoder encoder = adding(fixture("tied"), {"<|turn|>", "<<s>>", "<note>", "</s"});
  EXPECT_THAT(in_data(encoder, "<|turn|><<s>><note></s"), ElementsAre(2, 397, 396, 398));
  EXPECT_EQ(encoder.special_token_in("<<s>> <|turn|>"), "");
  EXPECT_EQ(encoder.special_token_in("<|turn|> <s>"), "<s>");
  EXPECT_THAT(in_data(encoder, "<s></s>"), testing::Each(testing::Gt(2)));
  EXPECT_EQ(encoder.decode(std::vector{2, 396}, true), "<note>");

  const std::vector<Token> closed = adding(fixture("tied"), {"</s>"}).text("a</s>").ids;
  EXPECT_EQ(std::ranges::count(closed, 1), 1);
}

TEST_F(AddedToTokenizer, CannotBeTheNameOfAByte) {
  EXPECT_THAT(refusal([] { adding(fixture("text/merges"), {"\u00e9"}); }),
              AllOf(HasSubstr("--add-tokens"), HasSubstr("its name for other text")));
}

TEST_F(AddedToTokenizer, TekkenPutsItsSpecialTokensFirstAndCutsItsVocabulary) {
  const Path folder = write_tekken(tekken(5));
  const TextEncoder encoder = adding(folder, {});
  const Tokenizer& tokenizer = encoder.files().tokenizer;
  const Token letter = adding(fixture("text/tiktoken"), {}).files().tokenizer.id_of("a").value();
  EXPECT_THAT(encoder.text("a").ids, ElementsAre(1, 30 + letter, 2));
  EXPECT_THAT(tokenizer.encode("[INST][TOOL_CONTENT]<SPECIAL_29>"), ElementsAre(3, 19, 29));
  EXPECT_THAT(in_data(encoder, "[INST]"), testing::Each(testing::Ge(30)));
  EXPECT_EQ(tokenizer.size(), 30 + rank_count - 5);
  expect_same_after_export(folder, encoder);
  EXPECT_THAT(names_in(exported(folder, encoder)),
              testing::IsSupersetOf({"tekken.json", "tokenizer.json"}));

  const TextEncoder grown = adding(folder, {"<|a|>"});
  expect_same_after_export(folder, grown);
  EXPECT_FALSE(exists(exported(folder, grown) / "tekken.json"));

  Json newer = tekken();
  newer["config"]["version"] = "v13";
  for (const char* spelling : {"<unk>", "<s>", "</s>", "[THINK]"})
    newer["special_tokens"].push_back(
        {{"rank", newer["special_tokens"].size()}, {"token_str", spelling}});
  EXPECT_THAT(adding(write_tekken(newer), {}).files().tokenizer.encode("[THINK]<SPECIAL_4>"),
              ElementsAre(3, 4));
}

TEST_F(AddedToTokenizer, TekkenIsRefusedByTheFieldThatIsWrong) {
  for (const auto& [field, value, problem] :
       std::vector<std::tuple<std::string, Json, std::string>>{
           {"/config/version", "v13", "special_tokens: expected a list"},
           {"/config/default_vocab_size", 1 << 30, "config.default_vocab_size"},
           {"/config/default_vocab_size", 100, "a token for every byte"},
           {"/config/default_num_special_tokens", 1 << 30, "config.default_num_special_tokens"},
           {"/config/default_num_special_tokens", 3, "config.default_num_special_tokens"},
           {"/vocab/7/rank", 8, "vocab: expected the rank 7"},
           {"/vocab/7/token_bytes", "?", "base64 at rank 7"},
           {"/vocab/7", tekken()["vocab"][6], "vocab: expected the rank 7"}}) {
    Json file = tekken();
    file[Json::json_pointer(field)] = value;
    EXPECT_THAT(refusal([&] { adding(write_tekken(file), {}); }),
                AllOf(HasSubstr("tekken.json"), HasSubstr(problem)));
  }
}

TEST_F(AddedToTokenizer, QwensRanksAreFollowedByItsSpecialTokens) {
  const Path folder = scratch.write("qwen/qwen.tiktoken", ranks).parent_path();
  scratch.write(
      "qwen/tokenizer_config.json",
      R"({"tokenizer_class": "QWenTokenizer", "auto_map": {"AutoTokenizer": ["own.QWenTokenizer", null]}})");
  const TextEncoder encoder = adding(folder, {});
  const Tokenizer& tokenizer = encoder.files().tokenizer;
  EXPECT_EQ(encoder.end_token(), rank_count);
  EXPECT_THAT(tokenizer.encode("<|im_end|><|extra_204|>"),
              ElementsAre(rank_count + 2, rank_count + 207));
  EXPECT_EQ(tokenizer.encode("e\u0301"), tokenizer.encode("\u00e9"));
  expect_same_after_export(folder, encoder);
  const Path copy = exported(folder, encoder);
  EXPECT_EQ(read_bytes(copy / "qwen.tiktoken"), ranks);
  EXPECT_FALSE(read_json_object(copy / "tokenizer_config.json").contains("auto_map"));
}

}  // namespace
}  // namespace lockstep::test
