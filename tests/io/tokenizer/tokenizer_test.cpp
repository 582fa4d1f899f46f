// Tokenizers in each format, against what their peers made of the same text.
#include <random>

#include "io/chat/text_encoder.hpp"
#include "io/text/unicode.hpp"
#include "io/tokenizer/tokenizer_files.hpp"
#include "tests/support/capped.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

using Ids = std::vector<Token>;

const Words tokenizer_formats{"merges", "metaspace", "sentencepiece", "tiktoken", "wordpiece"};

Ids framed_ids(const TextEncoder& encoder, const std::string& text) {
  bool was_cut = false;
  return encoder.to_classify(text, nullptr, Index{1} << 30, was_cut).ids;
}

void expect_recorded_ids(const Path& folder, const std::string& format) {
  const TextEncoder parsing(folder, "none", true);
  const TextEncoder plain(folder, "none");
  const std::vector<Json> cases = read_lines(fixture("text/" + format + "-cases.jsonl"));
  ASSERT_EQ(cases.size(), 20U);
  for (const Json& given : cases) {
    SCOPED_TRACE(format + " " + given["text"].dump());
    EXPECT_EQ(framed_ids(parsing, given["text"]), given["ids"].get<Ids>());
    EXPECT_EQ(framed_ids(plain, given["text"]), given["plain_ids"].get<Ids>());
    EXPECT_EQ(plain.decode(given["mixed"].get<Ids>(), false), given["decoded"].get<std::string>());
  }
}

TEST(Tokenizer, GivesTheIdsOfHuggingFaceTokenizers) {
  for (const std::string style : {"prefix", "digits", "split"}) {
    const Tokenizer tokenizer(read_json_object(fixture("text/" + style + ".json")));
    const std::vector<Json> cases = read_lines(fixture("text/" + style + "-cases.jsonl"));
    ASSERT_EQ(cases.size(), 60U);
    for (const Json& given : cases) {
      SCOPED_TRACE(style + " " + given["text"].dump());
      const std::string text = given["text"];
      EXPECT_EQ(tokenizer.encode(text), given["ids"].get<Ids>());
      EXPECT_EQ(tokenizer.encode(tokenizer.as_plain_text(text)), given["plain_ids"].get<Ids>());
    }
  }
}

TEST(Tokenizer, ReadsEveryFormat) {
  for (const std::string& format : tokenizer_formats) {
    EXPECT_TRUE(has_tokenizer(fixture("text/" + format)));
    expect_recorded_ids(fixture("text/" + format), format);
  }
  EXPECT_FALSE(has_tokenizer(fixture("untied")));
}

TEST(Tokenizer, RunsEveryStepLikeHuggingFaceTokenizers) {
  const std::vector<Json> cases = read_lines(fixture("text/steps-cases.jsonl"));
  const auto texts = cases.at(0).at("texts").get<Words>();
  ASSERT_GT(cases.size(), 30U);
  for (const Json& given : std::span(cases).subspan(1)) {
    SCOPED_TRACE(given["change"].dump());
    Json description = read_json_object(fixture("text/steps.json"));
    description.update(given["change"]);
    const Tokenizer tokenizer(description);
    const auto ids = given["ids"].get<std::vector<Ids>>();
    for (std::size_t i = 0; i < texts.size(); ++i) EXPECT_EQ(tokenizer.encode(texts[i]), ids[i]);
    EXPECT_EQ(tokenizer.decode(ids[0], false), given["decoded"].get<std::string>());
  }
}

TEST(Tokenizer, ReadsFilesAsEditorsSaveThem) {
  for (const std::string& format : tokenizer_formats) {
    for (const std::string line_end : {"\r\n", "\r", " \n"}) {
      const Scratch scratch;
      for (const std::string& name : names_in(fixture("text/" + format))) {
        std::string contents = read_bytes(fixture("text/" + format) / name);
        if (name != "tokenizer.model") {
          if (contents.ends_with('\n')) contents.pop_back();
          contents = "\xef\xbb\xbf" + unicode::replaced(contents, "\n", line_end);
        }
        scratch.write(name, contents);
      }
      expect_recorded_ids(scratch / "", format);
    }
  }
}

TEST(Tokenizer, RefusesUnknownComponentsByName) {
  for (const auto& entry : std::map<std::string, std::string>{
           {R"({"model": {"type": "Unigram"}})", "model \"Unigram\""},
           {R"({"model": {"dropout": 0.1}})", "dropout"},
           {R"({"model": {"merges": ["no such"]}})", "no such"},
           {R"({"model": {"vocab": {"a": -1}}})", "expected a token id, found -1"},
           {R"({"normalizer": {"type": "Precompiled"}})", "normalizer \"Precompiled\""},
           {R"({"pre_tokenizer": {"type": "UnicodeScripts"}})", "pre_tokenizer \"UnicodeScripts\""},
           {R"({"decoder": {"type": "CTC"}})", "decoder \"CTC\""},
           {R"({"post_processor": {"type": "Other"}})", "post_processor \"Other\""}}) {
    Json description = read_json_object(fixture("text/prefix.json"));
    description.merge_patch(Json::parse(entry.first));
    EXPECT_THAT(refusal([&] { Tokenizer{description}; }), HasSubstr(entry.second));
  }
}

TEST(Tokenizer, NamesTheFileAndLineOfABrokenVocabulary) {
  for (const Words& given : std::vector<Words>{
           {"merges.txt", "#version: 0.2\na b\nab\n", "merges.txt: line 3: expected two tokens"},
           {"merges.txt", "b a\n", "merges.txt: line 1: \"ba\" is not in vocab.json"},
           {"merges.txt", "", "merges.txt: the file is empty"},
           {"tiktoken.model", "YQ== 0\n", "found none for 0x00"},
           {"config.json", "{}", "merges.txt"},
           {"tiktoken.model", "YQ== 0\nYg==\n",
            "tiktoken.model: line 2: expected a token in base64"},
           {"tiktoken.model", "YQ== 0\nYg== 0\n", "line 2: an earlier line has the same"},
           {"tokenizer.model", "\n\x7f", "tokenizer.model: expected a SentencePiece model"},
           {"tokenizer.model", "version https://git-lfs.github.com", "Git LFS"},
           {"tokenizer.json", "{", "tokenizer.json: broken JSON"}}) {
    const Scratch scratch;
    scratch.write("vocab.json", R"({"a": 0, "b": 1, "ab": 2})");
    scratch.write(given[0], given[1]);
    EXPECT_THAT(refusal([&] { read_tokenizer_files(scratch / ""); }), HasSubstr(given[2]));
  }
}

TEST(Tokenizer, RefusesStepsThatRunAway) {
  const Capped capped;
  const Json doubling{{"type", "Replace"}, {"pattern", {{"String", "a"}}}, {"content", "aa"}};
  const Json backtracking{
      {"type", "Replace"}, {"pattern", {{"Regex", "(a|aa)+\\d"}}}, {"content", ""}};
  for (const auto& entry :
       std::map<std::string, std::vector<Json>>{{"64 times longer", std::vector(60, doubling)},
                                                {"over 64 steps", std::vector(65, doubling)},
                                                {"pattern failed", std::vector(1, backtracking)}}) {
    Json description = read_json_object(fixture("text/steps.json"));
    description["normalizer"] = {{"type", "Sequence"}, {"normalizers", entry.second}};
    EXPECT_THAT(refusal([&] { Tokenizer(description).encode(std::string(99, 'a') + " 1"); }),
                HasSubstr(entry.first));
  }
}

// Quadratic work on any of these would take hours.
TEST(Tokenizer, CopesWithAWordOfAMillionLetters) {
  const Capped capped;
  const auto repeated = [](const std::string& part, int times) {
    std::string text;
    for (int i = 0; i < times; ++i) text += part;
    return text;
  };
  const std::string word = repeated("the", 333'334);
  for (const std::string& format : tokenizer_formats) {
    const TextEncoder encoder(fixture("text/" + format), "none");
    const std::string back = encoder.decode(encoder.text(word).ids, true);
    EXPECT_TRUE(back == (format == "wordpiece" ? "" : word)) << format;
  }
  const TextEncoder composing(fixture("tied"), "none");
  for (const char* part : {"\u0301\u0323", " ", "<"}) {
    const std::string text = repeated(part, 300'000);
    const std::string decoded = composing.decode(composing.text(text).ids, true);
    EXPECT_GE(decoded.size(), text.size());
  }
}

TEST(Tokenizer, KeepsSeededTextAndFindsNoSpecialTokenInIt) {
  const Words fragments{"the",           " ",     "\n",   "1",  "'s",   "\u8bad",  "e\u0301",
                        "\U0001f642",    "<",     "|",    "s>", "</s>", "<|end|>", "<|end",
                        "<|endoftext|>", "<pad>", "<unk>"};
  std::mt19937 generator(1);
  for (const std::string format : {"merges", "metaspace", "sentencepiece", "tiktoken"}) {
    const Tokenizer tokenizer = read_tokenizer_files(fixture("text/" + format)).tokenizer;
    for (int trial = 0; trial < 300; ++trial) {
      std::string text = "x";
      std::string marked = text;
      for (int part = 0; part < trial % 12; ++part) {
        // Marked apart, as a template would join them.
        const std::string& fragment = fragments[generator() % fragments.size()];
        text += fragment;
        marked += tokenizer.as_plain_text(fragment);
      }
      ASSERT_EQ(tokenizer.decode(tokenizer.encode(marked), true), text) << format;
    }
  }
}

}  // namespace
}  // namespace lockstep::test
