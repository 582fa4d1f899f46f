// Tokenizers, templates and the examples that they make.
#include "io/jinja/template.hpp"
#include "io/text_encoder.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

using Tokens = std::vector<Token>;

TEST(Tokenizer, GivesTheIdsOfHuggingFaceTokenizers) {
  for (const std::string style : {"prefix", "digits", "split"}) {
    const Tokenizer tokenizer(read_json_object(fixture("text/" + style + ".json")));
    const std::vector<Json> cases = read_lines(fixture("text/" + style + "-cases.jsonl"));
    ASSERT_EQ(cases.size(), 60U);
    for (const Json& given : cases) {
      SCOPED_TRACE(style + " " + given["text"].dump());
      const std::string text = given["text"];
      EXPECT_EQ(tokenizer.encode(text), given["ids"].get<Tokens>());
      EXPECT_EQ(tokenizer.encode(tokenizer.as_plain_text(text)), given["plain_ids"].get<Tokens>());
    }
  }
}

TEST(Tokenizer, RefusesUnknownComponentsByName) {
  for (const auto& entry : std::map<std::string, std::string>{
           {R"({"model": {"type": "Unigram"}})", "Unigram"},
           {R"({"model": {"byte_fallback": true}})", "byte_fallback"},
           {R"({"model": {"merges": ["no such"]}})", "no such"},
           {R"({"normalizer": {"type": "Lowercase"}})", "Lowercase"},
           {R"({"pre_tokenizer": {"type": "Metaspace"}})", "Metaspace"},
           {R"({"pre_tokenizer": null})", "ByteLevel"},
           {R"({"post_processor": {"type": "Other"}})", "Other"}}) {
    Json description = read_json_object(fixture("text/prefix.json"));
    description.merge_patch(Json::parse(entry.first));
    EXPECT_THAT(refusal([&] { Tokenizer{description}; }), HasSubstr(entry.second));
  }
}

TEST(Jinja, RendersWhatTransformersRenders) {
  auto variables = jinja::Value::parse(read_bytes(fixture("text/messages.json")));
  variables.update({{"bos_token", "<s>"},
                    {"eos_token", "</s>"},
                    {"add_generation_prompt", true},
                    {"tools", nullptr}});
  const std::vector<Json> cases = read_lines(fixture("text/template-cases.jsonl"));
  ASSERT_GT(cases.size(), 10U);
  for (const Json& given : cases) {
    const std::string source = given["source"];
    EXPECT_EQ(jinja::Template(source).render(variables), given["output"].get<std::string>())
        << source;
  }
}

TEST(Jinja, RefusesWhatItDoesNotKnow) {
  for (const auto& entry : std::map<std::string, std::string>{
           {"a\n{% macro f() %}{% endmacro %}", "line 2: the statement 'macro'"},
           {"\n\n{{ 'a' | wordwrap }}", "line 3: the filter 'wordwrap'"},
           {"{{ 'a' | trim('a') }}", "the filter 'trim' with 1 arguments"},
           {"{{ 1 is odd }}", "the test 'odd'"},
           {"{{ 'a'.title() }}", "the method 'title'"},
           {"{{ strftime_now('%d') }}", "the function 'strftime_now'"},
           {"{{ raise_exception('no system turn') }}", "no system turn"},
           {"{{ 'a' + missing }}", "a string and an undefined value"},
           {"{{ missing.field }}", "'field' in an undefined value"},
           {"{{ [1] }}", "printing a list"},
           {"{{ 1.5 }}", "expected a name"},
           {"{{ 1 < 2 < 3 }}", "found '<'"},
           {"{{ 1 % 0 }}", "division by zero"},
           {"{% if true %}a", "expected 'endif'"},
           {"{{ 'a }}", "never closed"},
           {"{{ " + std::string(5000, '(') + " }}", "nested too deeply"}}) {
    EXPECT_THAT(refusal([&] { jinja::Template(entry.first).render(jinja::Value::object()); }),
                HasSubstr(entry.second));
  }
}

TEST(TextEncoder, MasksTheChatPromptLikeTransformers) {
  TextEncoder encoder(fixture("tied"), "auto");
  const std::vector<Json> cases = read_lines(fixture("text/chat-cases.jsonl"));
  ASSERT_EQ(cases.size(), 12U);
  for (const Json& given : cases) {
    const Example example = encoder.exchange(given["question"], given["answer"]);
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
  EXPECT_THAT(encoder(chat).exchange("", "x").ids, ElementsAre(1, 7));
  EXPECT_THAT(encoder(chat).text("x").ids, ElementsAre(1, 7));
  EXPECT_THAT(encoder(chat, "none").exchange("", "x").ids, ElementsAre(1, 7));
}

TEST_F(TinyTokenizer, KeepsAResponseThatWouldMergeWithThePrompt) {
  EXPECT_THAT(encoder(chat).text("ab").ids, ElementsAre(1, 6));
  for (const char* choice : {"auto", "none"}) {
    const Example example = encoder(chat, choice).exchange("a", "b");
    EXPECT_THAT(example.ids, ElementsAre(1, 4, 5));
    EXPECT_THAT(example.labels, ElementsAre(no_target, no_target, 5));
  }
}

TEST_F(TinyTokenizer, EndsTextWithTheEndTokenAsATarget) {
  const std::string settings = R"({"eos_token": {"content": "</s>"}})";
  EXPECT_THAT(encoder(settings).text("x").labels, ElementsAre(1, 7, 2));
  EXPECT_THAT(encoder(settings).exchange("x", "a").labels, ElementsAre(no_target, no_target, 4, 2));
}

TEST_F(TinyTokenizer, TakesSpecialTokensInUsersTextAsText) {
  EXPECT_THAT(encoder(chat).exchange("<s>", "<s>").ids, ElementsAre(1, 8, 9, 10, 8, 9, 10));
  EXPECT_THAT(encoder(chat).text("<s>").ids, ElementsAre(1, 8, 9, 10));
}

TEST_F(TinyTokenizer, KeepsTheTemplatesOwnTokenWhenItRemovesTheUsers) {
  for (const std::string cleaned :
       {"m.content.replace(bos_token, '')", "m.content.split(bos_token)[0]", "m.content[:1]",
        "'x' if m.content[1:] == bos_token"}) {
    scratch.write("chat_template.jinja",
                  "{% for m in messages %}{{ " + cleaned + " }}{{ bos_token }}{% endfor %}");
    EXPECT_THAT(encoder(chat).exchange("x<s>", "x<s>").ids, ElementsAre(7, 1, 7, 1)) << cleaned;
  }
}

TEST_F(TinyTokenizer, KnowsSpecialTokensFromEveryFileThatDeclaresThem) {
  scratch.write("chat_template.jinja", "{{ sep_token }}{{ eot_token }}<a><x>");
  const std::string settings = R"({"sep_token": "<s>", "add_bos_token": true,
      "extra_special_tokens": {"eot_token": "</s>"}, "additional_special_tokens": ["<a>"],
      "added_tokens_decoder": {"20": {"content": "<x>", "special": true}}})";
  EXPECT_THAT(encoder(settings).exchange("", "").ids, ElementsAre(1, 2, 11, 20));
  EXPECT_THAT(refusal([&] { encoder(R"({"eos_token": "<end>"})"); }), HasSubstr("<end> is not in"));

  scratch.write("special_tokens_map.json", R"({"eos_token": "<a>"})");
  EXPECT_THAT(encoder(R"({"eos_token": "</s>"})").text("").ids, ElementsAre(1, 11));
  EXPECT_THAT(encoder(R"({"eos_token": "</s>", "added_tokens_decoder": {}})").text("").ids,
              ElementsAre(1, 2));
}

TEST_F(TinyTokenizer, PrefersTheTemplateFileToTheConfigAndTheOptionToBoth) {
  const std::string contents = "{% for m in messages %}{{ m.content }}{% endfor %}";
  scratch.write("chat_template.jinja", "b" + contents);
  EXPECT_THAT(encoder(chat).exchange("", "x").ids, ElementsAre(5, 7));
  EXPECT_THAT(encoder(chat, scratch.write("own", "a" + contents)).exchange("", "x").ids,
              ElementsAre(4, 7));
}

TEST_F(TinyTokenizer, RefusesATemplateWhoseResponseCannotBeFound) {
  scratch.write("chat_template.jinja", "{{ messages | length }}");
  EXPECT_THAT(refusal([&] { encoder(chat).exchange("a", "b"); }),
              AllOf(HasSubstr("chat_template.jinja"), HasSubstr("does not start with")));
}

}  // namespace
}  // namespace lockstep::test
