// Which rows a chat becomes under templates of the kinds that models have, and what they refuse.
#include <random>

#include "io/examples/example_rules.hpp"
#include "tests/io/chat/with_braces.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

class ChatRows : public testing::Test {
 protected:
  /// `turn` is what the template writes of the message `m` between its role and its end.
  static std::string each_turn(const std::string& turn, const std::string& start = "") {
    return start + "{% for m in messages %}<|{{ m.role }}|>" + turn +
           "<|end|>{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}";
  }

  TextEncoder encoder(const std::string& source) {
    settings.chat_template = source.starts_with('{') ? scratch.write("t", source).string() : source;
    return {fixture("text/tiktoken"), settings};
  }

  Words rows(const std::string& source, const Chat& chat) {
    const TextEncoder used = encoder(source);
    Words texts;
    for (const Example& row : used.chat(chat)) texts.push_back(with_braces(used, row));
    return texts;
  }

  std::string refusal_of(const std::string& source, const Chat& chat) {
    return refusal([&] { rows(source, chat); });
  }

  std::string cut(const std::string& source, const Chat& chat, const ExampleRules& rules) {
    const TextEncoder used = encoder(source);
    Example row = used.chat(chat).at(0);
    const Index length = rules.cut(row).length;
    EXPECT_EQ(length, std::ssize(row.ids));
    return with_braces(used, row);
  }

  const std::string plain = each_turn("{{ m.content }}");
  const std::string forgetful =
      each_turn("{{ '(' + m.thinking + ')' if m.thinking and loop.last }}{{ m.content }}");
  const Chat thinking{
      {{"user", "Q1"}, {"assistant", "A1", "R1"}, {"user", "Q2"}, {"assistant", "A2", "R2"}}};
  const Chat calling{{{"user", "Q"},
                      {"assistant", "", "", {{"f", {{"z", "<|end|>"}, {"a", 1.5}}}}},
                      {"tool", "T"},
                      {"assistant", "A"}},
                     OrderedJson::parse(R"({"tools": [{"function": {"name": "f", "about": 1}}]})")};
  Scratch scratch;
  EncoderSettings settings;
};

TEST_F(ChatRows, AnswersShareARowUnlessTheTemplateRewritesThem) {
  EXPECT_THAT(rows(forgetful, thinking),
              ElementsAre("<|user|>Q1<|end|><|assistant|>{(R1)A1<|end|>}",
                          "<|user|>Q1<|end|><|assistant|>A1<|end|>"
                          "<|user|>Q2<|end|><|assistant|>{(R2)A2<|end|>}"));
  Chat chat = thinking;
  chat.turns[1].reasoning = "";
  const std::string one_row =
      "<|user|>Q1<|end|><|assistant|>{A1<|end|>}<|user|>Q2<|end|><|assistant|>{(R2)A2<|end|>}";
  EXPECT_THAT(rows(forgetful, chat), ElementsAre(one_row));
}

TEST_F(ChatRows, AnEndTokenThatOnlyTheLastAnswerHasIsLearnedAfterEach) {
  const std::string source =
      "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
      "{{ '<|endoftext|>' if loop.last and m.role != 'user' else '<|end|>' }}{% endfor %}"
      "{{ '<|assistant|>' if add_generation_prompt }}";
  EXPECT_THAT(
      rows(source, {{{"user", "Q"}, {"assistant", "A"}, {"user", "P"}, {"assistant", "B"}}}),
      ElementsAre(testing::EndsWith("{A<|endoftext|>}"),
                  testing::EndsWith(">A<|end|><|user|>P<|end|><|assistant|>{B<|endoftext|>}")));
}

TEST_F(ChatRows, TheFirstReleasesRunsKeepTheirOneRow) {
  settings.follows_first_release = true;
  const std::string source = each_turn(
      "{{ '!' if loop.last and m.role != 'user' }}"
      "{{ m.content if m.role != 'system' }}");
  EXPECT_THAT(rows(source, {{{"system", "S"},
                             {"user", "Q"},
                             {"assistant", "A"},
                             {"user", "P"},
                             {"assistant", "B"}}}),
              ElementsAre("<|system|><|end|><|user|>Q<|end|><|assistant|>{A<|end|>}"
                          "<|user|>P<|end|><|assistant|>{!B<|end|>}"));
  EXPECT_THAT(rows("auto", {shortest_chat().turns, {}, true}), ElementsAre("a{b<|endoftext|>}"));
}

TEST_F(ChatRows, AnAnswerFollowsTheSystemTurnThatOnlyAPromptHas) {
  const std::string source =
      "{% for m in messages[1:] %}<|{{ m.role }}|>"
      "{{ messages[0].content + ';' if loop.last and m.role == 'user' }}{{ m.content }}<|end|>"
      "{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}";
  EXPECT_THAT(
      rows(source, {{{"system", "S"},
                     {"user", "Q"},
                     {"assistant", "A"},
                     {"user", "P"},
                     {"assistant", "B"}}}),
      ElementsAre(
          "<|user|>S;Q<|end|><|assistant|>{A<|end|>}",
          "<|user|>Q<|end|><|assistant|>A<|end|><|user|>S;P<|end|><|assistant|>{B<|end|>}"));
}

TEST_F(ChatRows, BlocksFollowTheReasoningThatOnlyAPromptHas) {
  const std::string source = each_turn(
      "{% if m.role == 'user' %}{{ m.content }}{% else %}{% generation %}"
      "{{ m.thinking if loop.last or add_generation_prompt }}{{ m.content }}{% endgeneration %}"
      "{% endif %}");
  EXPECT_THAT(rows(source, thinking), ElementsAre("<|user|>Q1<|end|><|assistant|>{R1A1}<|end|>"
                                                  "<|user|>Q2<|end|><|assistant|>{R2A2}<|end|>"));
}

TEST_F(ChatRows, ReasoningFollowsAPromptThatOpensIt) {
  const std::string source = each_turn("{{ m.content.split('</think>')[-1] }}") +
                             "{{ '<think>\\n' if add_generation_prompt }}";
  for (const Message& answer :
       {Message{"assistant", "A", "R"}, Message{"assistant", "<think>\nR\n</think>\n\nA"}}) {
    EXPECT_THAT(rows(source, {{{"user", "Q"}, answer}}),
                ElementsAre("<|user|>Q<|end|><|assistant|><think>\n{R\n</think>\n\nA<|end|>}"));
  }
}

TEST_F(ChatRows, TheStartOfTheNextTurnIsLearnedIfTheModelStopsThere) {
  const Path folder = scratch / "model";
  copy(fixture("text/tiktoken"), folder);
  settings.chat_template =
      scratch.write("t",
                    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}"
                    "{{ '<|assistant|>' if add_generation_prompt }}");
  const Chat chat{{{"user", "Q"}, {"assistant", "A"}, {"user", "P"}, {"assistant", "B"}}};
  const auto row = [&] {
    const TextEncoder used(folder, settings);
    return with_braces(used, used.chat(chat).at(0));
  };
  EXPECT_EQ(row(), "<|user|>Q<|assistant|>{A}<|user|>P<|assistant|>{B}");
  const Token user = TextEncoder(folder, settings).chat(chat).at(0).ids.at(0);
  replace_file(folder / "generation_config.json", Json{{"eos_token_id", user}}.dump());
  EXPECT_EQ(row(), "<|user|>Q<|assistant|>{A<|user|>}P<|assistant|>{B}");
}

TEST_F(ChatRows, ATurnThatIsContextIsNoTarget) {
  Chat chat{{{"user", "Q"}, {"assistant", "A"}, {"user", "P"}, {"assistant", "B"}}};
  const std::string blocks = each_turn(
      "{% if m.role == 'user' %}{{ m.content }}{% else %}-{% generation %}{{ m.content }}"
      "{% endgeneration %}{% endif %}");
  EXPECT_THAT(rows(blocks, chat), ElementsAre("<|user|>Q<|end|><|assistant|>-{A}<|end|>"
                                              "<|user|>P<|end|><|assistant|>-{B}<|end|>"));
  chat.turns[1].is_context = true;
  EXPECT_THAT(rows(blocks, chat), ElementsAre("<|user|>Q<|end|><|assistant|>-A<|end|>"
                                              "<|user|>P<|end|><|assistant|>-{B}<|end|>"));
  EXPECT_THAT(rows("none", chat), ElementsAre("QA<|endoftext|>P{B<|endoftext|>}"));
  std::swap(chat.turns[1].is_context, chat.turns[3].is_context);
  EXPECT_THAT(rows(plain, chat), ElementsAre("<|user|>Q<|end|><|assistant|>{A<|end|>}"
                                             "<|user|>P<|end|><|assistant|>B<|end|>"));
}

TEST_F(ChatRows, CallsAreTargetsInTheFormThatTheTemplateTakes) {
  const std::string tools = "{{ tools | tojson }}";
  const auto with_calls = [&](const std::string& test, const std::string& arguments) {
    return each_turn("{% if " + test + " %}{% for c in m.tool_calls %}{{ c.function.name + " +
                         arguments + " }}{% endfor %}{% else %}{{ m.content }}{% endif %}",
                     tools);
  };
  const std::string wanted =
      R"([{"function": {"name": "f", "about": 1}}]<|user|>Q<|end|><|assistant|>)"
      R"({f{"z": "<|end|>", "a": 1.5}<|end|>}<|tool|>T<|end|><|assistant|>{A<|end|>})";
  for (const std::string& source : {with_calls("m.tool_calls", "c.function.arguments | tojson"),
                                    with_calls("m.tool_calls", "c.function.arguments"),
                                    with_calls("m.content is none", "c.function.arguments")}) {
    EXPECT_THAT(rows(source, calling), ElementsAre(wanted)) << source;
    const TextEncoder used = encoder(source);
    const Token end = used.after_answers().at(0);
    EXPECT_EQ(std::ranges::count(used.chat(calling).at(0).ids, end), 4) << "arguments stay text";
  }
  EXPECT_THAT(rows("chatml-tools", calling),
              ElementsAre(AllOf(HasSubstr("<tools>\n{\"name\": \"f\", \"about\": 1}\n</tools>"),
                                HasSubstr("assistant\n{<tool_call>\n{\"name\": \"f\", "),
                                HasSubstr("}<|im_start|>tool\nT<|im_end|>"))));
}

TEST_F(ChatRows, WhatATemplateHasNoPlaceForIsRefusedByName) {
  const auto asked = [](Message first, Message answer, const char* variables = "null") {
    return Chat{{std::move(first), {"user", "Q"}, std::move(answer)},
                OrderedJson::parse(variables)};
  };
  const Message system{"system", "e"};
  const Message answer{"assistant", "A"};
  const ToolCall call{"f", OrderedJson::object()};
  for (const std::string& source : Words{plain, "chatml", "none", "alpaca"}) {
    for (const auto& [chat, name] : std::vector<std::pair<Chat, std::string>>{
             {asked(system, {"assistant", "A", "R"}), "reasoning_content"},
             {asked(system, {"assistant", "", "", {call}}), "tool_calls"},
             {asked(system, answer, R"({"tools": [{"function": {"name": "e"}}]})"), "tools"},
             {asked(system, answer, R"({"documents": [{"text": "e"}]})"), "documents"},
             {asked(system, answer, R"({"mood": 1})"), "mood"}}) {
      EXPECT_THAT(refusal_of(source, chat), HasSubstr('"' + name + '"')) << source;
    }
  }
  const std::string no_system = each_turn("{{ m.content if m.role != 'system' }}");
  EXPECT_THAT(refusal_of(no_system, asked(system, answer)), HasSubstr("the system turn (turn 1)"));
  EXPECT_THAT(refusal([&] {
                encoder(no_system).prompt({{system, {"user", "Q"}}});
              }),
              HasSubstr("the system turn"));
  const std::string no_thought = each_turn("{{ m.content.split('</think>')[-1] }}");
  EXPECT_THAT(refusal_of(no_thought, asked(system, {"assistant", "<think>R</think>A"})),
              HasSubstr("the reasoning in <think>"));
  EXPECT_EQ(rows(no_thought, asked(system, {"assistant", "<think>\n</think>A"})).size(), 1U);

  const std::string one_call =
      each_turn("{{ m.tool_calls[0].function | tojson if m.tool_calls else m.content }}");
  EXPECT_THAT(refusal_of(one_call, asked(system, {"assistant", "", "", {call, call}})),
              HasSubstr("\"tool_calls\" of the assistant turn (turn 3)"));
  EXPECT_THAT(refusal_of(one_call, asked(system, {"assistant", "A", "", {call}})),
              HasSubstr("the content beside"));
  EXPECT_THAT(refusal_of("auto", {shortest_chat().turns, {}, true}),
              AllOf(HasSubstr("--template chatml"), HasSubstr("--template none")));
}

TEST_F(ChatRows, ARowsVariablesWinOverTheRunsAndBothReachTheExport) {
  const std::string source = each_turn("{{ m.content }}", "{{ mood }}{{ strftime_now('%d %b') }}");
  settings.template_args = R"({"mood": {"a": [null, true]}})";
  settings.date = std::chrono::year(2024) / 2 / 29;
  Chat chat = shortest_chat();
  const std::string start = "{'a': [None, True]}29 Feb<|user|>";
  EXPECT_THAT(rows(source, chat), ElementsAre(testing::StartsWith(start)));
  const std::string exported = encoder(source).template_in_jinja();
  EXPECT_THAT(refusal([&] { encoder(plain); }), HasSubstr("no variable \"mood\""));
  settings.template_args = "";
  EXPECT_THAT(rows(exported, chat), ElementsAre(testing::StartsWith(start)));
  chat.variables = {{"mood", "calm"}};
  EXPECT_THAT(rows(exported, chat), ElementsAre(testing::StartsWith("calm29 Feb")));
}

TEST_F(ChatRows, ComeFromAnotherModelsTemplateAndItsOneForTools) {
  const Json named{{{"name", "default"}, {"template", plain}},
                   {{"name", "tool_use"},
                    {"template", each_turn("{{ m.content }}", "{{ tools[0].name }}") + "\n"}}};
  scratch.write("tokenizer_config.json", Json{{"chat_template", named}}.dump());
  const std::string row = "<|user|>a<|end|><|assistant|>{b<|end|>}";
  Chat chat = shortest_chat();
  EXPECT_THAT(rows(scratch / "", chat), ElementsAre(row));
  chat.variables = OrderedJson::parse(R"({"tools": [{"name": "f"}]})");
  EXPECT_THAT(rows(scratch / "", chat), ElementsAre("f" + row));
  EXPECT_THAT(refusal_of(fixture("text/merges"), chat), HasSubstr("has no chat template"));
  EXPECT_EQ(encoder("chatml").template_in_jinja(), read_bytes(fixture("../../jobs/chatml.jinja")));
}

TEST_F(ChatRows, CuttingShortensTheLongestTextAndKeepsTheTemplate) {
  const Chat chat{{{"system", "1\n2"}, {"user", "3\n4\n5\n6\n7\n8\n9"}, {"assistant", "0"}}};
  const auto with_question = [](const std::string& question) {
    return "<|system|>1\n2<|end|><|user|>" + question + "<|end|><|assistant|>{0<|end|>}";
  };
  EXPECT_EQ(cut(plain, chat, {0, 99, 13}), with_question("3\n4\n5"));
  EXPECT_EQ(cut(plain, chat, {0, 15}), with_question("3\n4\n5"));
  EXPECT_EQ(cut(plain, chat, {.max_length = 22, .cuts_both = true}),
            with_question("3\n4\n5\n6\n7\n8\n"));
  EXPECT_THAT(refusal([&] { cut(plain, chat, {0, 99, 5}); }), HasSubstr("more than the 5 tokens"));
  EXPECT_EQ(cut(plain, chat, {0, 6}), "<|system|>1\n2<|end|><|user|>");
  EXPECT_EQ(
      cut(plain, chat, {.max_length = 99, .max_prompt_length = 7, .follows_first_release = true}),
      "<|system|>1\n2<|end|><|user|>3{0<|end|>}");

  const std::string long_text(3000, '7');
  Chat alpaca{encoder("alpaca").instruction("I", long_text)};
  alpaca.turns.push_back({"assistant", "0"});
  EXPECT_THAT(cut("alpaca", alpaca, {0, 400}),
              AllOf(HasSubstr("request.\n\n### Instruction:\nI\n\n### Input:\n7"),
                    testing::EndsWith("7\n\n### Response:\n{0<|endoftext|>}")));
}

// Whatever the texts and the tokenizer, what is left is the chat with shorter texts.
TEST_F(ChatRows, EveryCutPromptIsOneThatTheTemplateCouldWrite) {
  std::mt19937 random(15);
  const Words words{"the", " user", "a", " work", "\n", "assistant", ".", " 12"};
  const auto text = [&] {
    std::string made = "x";
    for (auto count = random() % 30; count > 0; --count) made += words[random() % words.size()];
    return made;
  };
  settings.chat_template =
      scratch.write("t",
                    "{% for m in messages %}[{{ m.role }}] {{ m.content }} [/]{% endfor %}"
                    "{{ '[assistant]' if add_generation_prompt }}");
  for (const char* folder : {"text/merges", "text/metaspace", "text/sentencepiece"}) {
    const TextEncoder used(fixture(folder), settings);
    for (int round = 0; round < 30; ++round) {
      Example row = used.chat({{{"system", text()}, {"user", text()}, {"assistant", "a"}}}).at(0);
      const ExampleRules rules{0, 999, 44 + static_cast<Index>(random() % 40)};
      const ExampleFacts facts = rules.cut(row);
      const Index prompt = facts.length - facts.targets;
      EXPECT_TRUE(facts.prompt_was_cut ? prompt == rules.max_prompt_length
                                       : prompt <= rules.max_prompt_length);
      EXPECT_THAT(
          used.decode(row.ids, false),
          testing::MatchesRegex(R"(\[system\][^[]*\[/\]\[user\][^[]*\[/\]\[assistant\] a \[/\])"));
    }
  }
}

TEST_F(ChatRows, AChatOfTooManyAnswersIsRefusedAtOnce) {
  Chat chat;
  for (int turn = 0; turn < 2000; ++turn)
    chat.turns.insert(chat.turns.end(), {{"user", "Q"}, {"assistant", "A"}});
  EXPECT_THAT(refusal_of(plain, chat), HasSubstr("2000 answers"));
}

}  // namespace
}  // namespace lockstep::test
