// The examples that tokenizers and templates make.
#include <future>

#include "io/chat/text_encoder.hpp"
#include "io/text/text_scores.hpp"
#include "tests/io/chat/with_braces.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

using Tokens = std::vector<Token>;

Example exchange(const TextEncoder& encoder, const std::string& prompt, const std::string& answer) {
  return encoder.chat({{{"user", prompt}, {"assistant", answer}}}).at(0);
}

Example instructed(const TextEncoder& encoder, const std::string& instruction,
                   const std::string& input, const std::string& output,
                   const std::string& system = "") {
  Chat chat{encoder.instruction(instruction, input, system)};
  chat.turns.push_back({"assistant", output});
  return encoder.chat(chat).at(0);
}

TEST(TextEncoder, MasksTheChatPromptLikeTransformers) {
  TextEncoder encoder(fixture("tied"), "auto");
  const std::vector<Json> cases = read_lines(fixture("text/chat-cases.jsonl"));
  ASSERT_EQ(cases.size(), 12U);
  for (const Json& given : cases) {
    const Example example = exchange(encoder, given["question"], given["answer"]);
    EXPECT_EQ(example.ids, given["expected"]["input_ids"].get<Tokens>());
    EXPECT_EQ(example.labels, given["expected"]["labels"].get<Tokens>());
  }
}

/// A tokenizer that adds <s> = 1, with a = 4, b = 5, ab = 6, x = 7, and `<` `s` `>` = 8 9 10.
class TinyTokenizer : public testing::Test {
 protected:
  TextEncoder encoder(const std::string& settings, const std::string& choice = "auto") const {
    scratch.write("tokenizer_config.json", settings);
    scratch.write("tokenizer.json", R"({
      "added_tokens": [{"id": 1, "content": "<s>", "special": true},
                       {"id": 2, "content": "</s>", "special": true}],
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [1]}},
                         "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
      "model": {"vocab": {"a": 4, "b": 5, "ab": 6, "x": 7, "<": 8, "s": 9, ">": 10, "<a>": 11},
                "merges": ["a b"]}})");
    return {scratch / "", choice};
  }

  const std::string chat = R"({"bos_token": "<s>", "chat_template":
      "{{ bos_token }}{% for m in messages %}{{ m.content }}{% endfor %}"})";
  Scratch scratch;
};

TEST_F(TinyTokenizer, AddsOneStartTokenWhenTemplateAndTokenizerBothWould) {
  EXPECT_THAT(exchange(encoder(chat), "", "x").ids, ElementsAre(1, 7));
  EXPECT_THAT(encoder(chat).text("x").ids, ElementsAre(1, 7));
  EXPECT_THAT(exchange(encoder(chat, "none"), "", "x").ids, ElementsAre(1, 7));
}

TEST_F(TinyTokenizer, KeepsAResponseThatWouldMergeWithThePrompt) {
  EXPECT_THAT(encoder(chat).text("ab").ids, ElementsAre(1, 6));
  for (const char* choice : {"auto", "none"}) {
    const Example example = exchange(encoder(chat, choice), "a", "b");
    EXPECT_THAT(example.ids, ElementsAre(1, 4, 5));
    EXPECT_THAT(example.labels, ElementsAre(no_target, no_target, 5));
  }
}

TEST_F(TinyTokenizer, EndsTextWithTheEndTokenAsATarget) {
  const std::string settings = R"({"eos_token": {"content": "</s>"}})";
  EXPECT_THAT(encoder(settings).text("x").labels, ElementsAre(1, 7, 2));
  EXPECT_THAT(exchange(encoder(settings), "x", "a").labels,
              ElementsAre(no_target, no_target, 4, 2));
}

TEST_F(TinyTokenizer, TakesSpecialTokensInUsersTextAsText) {
  EXPECT_THAT(exchange(encoder(chat), "<s>", "<s>").ids, ElementsAre(1, 8, 9, 10, 8, 9, 10));
  EXPECT_THAT(encoder(chat).text("<s>").ids, ElementsAre(1, 8, 9, 10));
}

TEST_F(TinyTokenizer, KeepsTheTemplatesOwnTokenWhenItRemovesTheUsers) {
  for (const std::string cleaned :
       {"m.content.replace(bos_token, '')", "m.content.split(bos_token)[0]", "m.content[:1]",
        "'x' if m.content[1:] == bos_token"}) {
    // A template that loses the end of every text would be refused.
    scratch.write("chat_template.jinja",
                  "{% for m in messages %}{{ m.content if m.content[9:] else (" + cleaned +
                      ") }}{{ bos_token }}{% endfor %}");
    EXPECT_THAT(exchange(encoder(chat), "x<s>", "x<s>").ids, ElementsAre(7, 1, 7, 1)) << cleaned;
  }
}

TEST_F(TinyTokenizer, KnowsSpecialTokensFromEveryFileThatDeclaresThem) {
  scratch.write("chat_template.jinja", "{{ sep_token }}{{ eot_token }}<a><x>");
  const std::string settings = R"({"sep_token": "<s>", "add_bos_token": true,
      "extra_special_tokens": {"eot_token": "</s>"}, "additional_special_tokens": ["<a>"],
      "added_tokens_decoder": {"20": {"content": "<x>", "special": true}}})";
  EXPECT_THAT(exchange(encoder(settings), "", "").ids, ElementsAre(1, 2, 11, 20));
  EXPECT_THAT(refusal([&] { encoder(R"({"eos_token": "<end>"})"); }), HasSubstr("<end> is not in"));

  scratch.write("special_tokens_map.json", R"({"eos_token": "<a>"})");
  EXPECT_THAT(encoder(R"({"eos_token": "</s>"})").text("").ids, ElementsAre(1, 11));
  EXPECT_THAT(encoder(R"({"eos_token": "</s>", "added_tokens_decoder": {}})").text("").ids,
              ElementsAre(1, 2));
}

TEST_F(TinyTokenizer, PrefersTheTemplateFileToTheConfigAndTheOptionToBoth) {
  const std::string contents = "{% for m in messages %}{{ m.content }}{% endfor %}";
  scratch.write("chat_template.jinja", "b" + contents);
  EXPECT_THAT(exchange(encoder(chat), "", "x").ids, ElementsAre(5, 7));
  EXPECT_THAT(exchange(encoder(chat, scratch.write("own", "a" + contents)), "", "x").ids,
              ElementsAre(4, 7));
}

TEST_F(TinyTokenizer, RefusesATemplateWhoseResponseCannotBeFound) {
  scratch.write("chat_template.jinja", "{{ messages | length }}");
  EXPECT_THAT(refusal([&] { exchange(encoder(chat), "a", "b"); }),
              AllOf(HasSubstr("chat_template.jinja"), HasSubstr("does not start with")));
}

TEST_F(TinyTokenizer, ParsesSpecialTokensOnRequestAndDoublesNone) {
  encoder(R"({"eos_token": "</s>"})");
  const TextEncoder parsing(scratch / "", "none", true);
  EXPECT_THAT(parsing.text("x<s>").ids, ElementsAre(1, 7, 1, 2));
  EXPECT_THAT(parsing.text("<s>x</s>").ids, ElementsAre(1, 7, 2));
  EXPECT_THAT(exchange(parsing, "<s>x", "a</s>").labels, ElementsAre(no_target, no_target, 4, 2));
}

TEST_F(TinyTokenizer, ReadsATemplateAsEditorsSaveItAndOnlyWhenItIsUsed) {
  scratch.write("chat_template.jinja",
                "\xef\xbb\xbf{% for m in messages %}\r\n{{ m.content }}{% endfor %}\r\n");
  EXPECT_THAT(exchange(encoder(chat), "x", "a").ids, ElementsAre(7, 4));
  scratch.write("chat_template.jinja", "");
  EXPECT_THAT(refusal([&] { exchange(encoder(chat), "x", "a"); }), HasSubstr("is empty"));
  scratch.write("chat_template.jinja", "{% oops %}");
  EXPECT_THAT(encoder(chat).text("x").ids, ElementsAre(1, 7));
  EXPECT_THAT(refusal([&] { exchange(encoder(chat), "x", "a"); }),
              HasSubstr("line 1: the statement"));
}

TEST_F(TinyTokenizer, HasFingerprintsThatFollowWhatDecidesTheTokens) {
  const TextEncoder first = encoder(chat);
  EXPECT_EQ(first.fingerprint(), encoder(chat).fingerprint());
  EXPECT_NE(first.fingerprint(), encoder(chat, "none").fingerprint());
  EXPECT_NE(encoder(chat, "alpaca").fingerprint(), encoder(chat, "none").fingerprint());
  EXPECT_EQ(first.vocabulary_fingerprint(),
            encoder(R"({"bos_token": "<s>"})").vocabulary_fingerprint());
  EXPECT_NE(first.vocabulary_fingerprint(),
            encoder(R"({"bos_token": "<a>"})").vocabulary_fingerprint());
}

const std::vector<Message> two_exchanges{
    {"system", "S"}, {"user", "Q1"}, {"assistant", "A1"}, {"user", "Q2"}, {"assistant", "A2"}};

TEST(TextEncoder, MakesEveryAnswerATargetWithItsEndToken) {
  const Scratch scratch;
  const auto each_turn = [&](const std::string& turn, const std::string& ending) {
    return scratch.write("template", "{% for m in messages %}" + turn + "<|end|>;{% endfor %}" +
                                         "{{ '<|assistant|>' if add_generation_prompt else '" +
                                         ending + "' }}");
  };
  const auto marked = [&](const std::string& choice) {
    const TextEncoder encoder(fixture("text/tiktoken"), choice);
    const Tokens prompt = encoder.prompt({{two_exchanges.begin(), two_exchanges.begin() + 4}}).ids;
    const Example example = encoder.chat({two_exchanges}).back();
    EXPECT_EQ(prompt, Tokens(example.ids.begin(), example.ids.begin() + prompt.size()));
    EXPECT_NE(example.labels.at(prompt.size()), no_target);
    return with_braces(encoder, example);
  };
  const std::string start =
      "<|system|>S<|end|>;<|user|>Q1<|end|>;<|assistant|>{A1<|end|>;}"
      "<|user|>Q2<|end|>;<|assistant|>";
  const std::string turn = "<|{{ m.role }}|>{{ m.content }}";
  EXPECT_EQ(marked(each_turn(turn, "")), start + "{A2<|end|>;}");
  // Phi-3 closes a whole chat with another token.
  EXPECT_EQ(marked(each_turn(turn, "<|endoftext|>")), start + "{A2<|end|>;<|endoftext|>}");
  EXPECT_EQ(marked("none"), "S\nQ1{A1<|endoftext|>}Q2{A2<|endoftext|>}");
  EXPECT_EQ(marked("alpaca"),
            "S\n\n### Instruction:\nQ1\n\n### Response:\n{A1<|endoftext|>}"
            "\n\n### Instruction:\nQ2\n\n### Response:\n{A2<|endoftext|>}");
}

TEST(TextEncoder, WritesAlpacaRecords) {
  const TextEncoder alpaca(fixture("text/merges"), "alpaca");
  const std::string opening = "</s>Below is an instruction that describes a task";
  const std::string request = ". Write a response that appropriately completes the request.\n\n";
  EXPECT_EQ(with_braces(alpaca, instructed(alpaca, "I", "", "O")),
            opening + request + "### Instruction:\nI\n\n### Response:\n{O</s>}");
  EXPECT_EQ(with_braces(alpaca, instructed(alpaca, "I", "X", "O")),
            opening + ", paired with an input that provides further context" + request +
                "### Instruction:\nI\n\n### Input:\nX\n\n### Response:\n{O</s>}");
  EXPECT_EQ(exchange(alpaca, "I", "O").ids, instructed(alpaca, "I", "", "O").ids);
  const TextEncoder plain(fixture("text/merges"), "none");
  EXPECT_EQ(with_braces(plain, instructed(plain, "I", "X", "O", "S")), "</s>S\nI\nX{O</s>}");
}

TEST(TextEncoder, PutsNoSpaceIntoAWordThatThePromptBegins) {
  for (const char* format : {"text/metaspace", "text/sentencepiece"}) {
    const TextEncoder encoder(fixture(format), "none");
    const Example example = exchange(encoder, "of th", "e work");
    Tokens targets = example.labels;
    std::erase(targets, no_target);
    EXPECT_EQ(encoder.decode(example.ids, true), "of the work");
    EXPECT_EQ(encoder.decode(targets, false), "e work</s>");
  }
}

TEST(TextEncoder, CutsTheLongerTextOfAPairFirst) {
  const TextEncoder encoder(fixture("text/wordpiece"), "auto");
  const std::string second = "b b b";
  for (const auto& [length, text] :
       std::map<Index, std::string>{{11, "[CLS] a a a a a [SEP] b b b [SEP]"},
                                    {10, "[CLS] a a a a [SEP] b b b [SEP]"},
                                    {8, "[CLS] a a a [SEP] b b [SEP]"}}) {
    bool was_cut = false;
    const Example example = encoder.to_classify("a a a a a", &second, length, was_cut);
    EXPECT_EQ(encoder.decode(example.ids, false), text);
    EXPECT_EQ(example.first_length, 2 + std::ranges::count(text, 'a'));
    EXPECT_EQ(was_cut, length < 11);
  }
  bool was_cut = false;
  EXPECT_THAT(refusal([&] { encoder.to_classify("a", &second, 3, was_cut); }),
              HasSubstr("no room"));
}

TEST(TextEncoder, GivesTheSameTokensOnManyThreads) {
  for (const char* folder : {"tied", "text/sentencepiece"}) {
    const TextEncoder encoder(fixture(folder), "auto");
    const auto encode_many = [&] {
      std::vector<Tokens> rows(200);
      for (std::size_t i = 0; i < rows.size(); ++i) {
        rows[i] = exchange(encoder, "the " + std::to_string(i), std::string(i, 'a')).labels;
      }
      return rows;
    };
    std::vector<std::future<std::vector<Tokens>>> results(4);
    for (auto& result : results) result = std::async(std::launch::async, encode_many);
    for (auto& result : results) EXPECT_EQ(result.get(), encode_many());
  }
}

TEST(TextScores, CountWordsInAnyScript) {
  EXPECT_DOUBLE_EQ(rouge_l("The cat sat on the mat.", "the CAT, the dog"), 2.0 * 3 / (6 + 4));
  EXPECT_DOUBLE_EQ(rouge_l("训练GPT模型。", "训练，gpt"), 2.0 * 3 / (5 + 3));
  EXPECT_DOUBLE_EQ(rouge_l("Привет, мир", "МИР"), 2.0 * 1 / (2 + 1));
  EXPECT_DOUBLE_EQ(rouge_l("caf\u00e9 नमस्ते", "cafe\u0301 नमस्ते \u2764\ufe0f"), 1);
  EXPECT_DOUBLE_EQ(rouge_l("", "..."), 0);
  EXPECT_TRUE(matches_exactly("caf\u00e9", " cafe\u0301\n"));
  EXPECT_FALSE(matches_exactly("-1.5", "15"));
}

}  // namespace
}  // namespace lockstep::test
