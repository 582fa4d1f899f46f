// What a record means, in each of the ways that other trainers spell it.
#include <fmt/core.h>

#include "io/records/record_content.hpp"
#include "tests/io/data/data_files.hpp"

namespace lockstep::test {
namespace {

using Meanings = std::vector<std::pair<std::string, std::string>>;

/// The tests write JSON with single quotes, and ` for a quote inside a string.
std::string as_json(const std::string& written) {
  std::string text;
  for (const char each : written)
    text += each == '\'' ? "\"" : each == '`' ? "\\\"" : std::string(1, each);
  return text;
}

std::string in_short(const Message& turn) {
  std::string text =
      fmt::format("{}{}:{}", turn.is_context ? "-" : "", turn.role.front(), turn.content);
  if (!turn.reasoning.empty()) text += fmt::format("~{}", turn.reasoning);
  for (const ToolCall& call : turn.calls)
    text += fmt::format("@{}{}{}", call.name, call.arguments.dump(), call.id);
  return turn.other_fields.is_null() ? text : text + turn.other_fields.dump();
}

/// A turn is its role's initial and its content, with - before one that is not learned, ~ before
/// reasoning and @ before a call. Tokens that are not targets have a - too.
std::string meaning_of(const std::string& record, const RecordFormat& format = {}) {
  const std::string source = as_json(record);
  const OrderedJson object = parse_ordered_object(source);
  const Fields given(object, source);
  const OrderedJson usual =
      format.columns.empty() ? OrderedJson() : format.columns.front().apply(given, true);
  const RecordContent content =
      RecordContent::read(usual.is_null() ? given : Fields(usual), format, Purpose::predict);
  if (!content.left_out_by.empty()) return "left out by " + content.left_out_by;
  std::string text = content.text;
  const Chat& chat = content.conversation.chat;
  for (const Message& turn : chat.turns) text += in_short(turn) + " ";
  if (!chat.variables.is_null()) text += chat.variables.dump();
  for (const auto& segment : content.segments)
    text += fmt::format("{}{} ", segment.is_target ? "" : "-", segment.text);
  for (const Example& example : content.tokens) {
    for (std::size_t at = 0; at < example.ids.size(); ++at) {
      text += fmt::format("{}{}", example.labels[at] == no_target ? "-" : "", example.ids[at]);
    }
    text += ' ';
  }
  std::ranges::replace(text, '"', '\'');
  return std::string(trimmed(text));
}

void expect_meanings(const Meanings& meanings, const RecordFormat& format = {}) {
  for (const auto& [record, wanted] : meanings) {
    try {
      EXPECT_EQ(meaning_of(record, format), wanted) << record;
    } catch (const InputError& error) {
      ADD_FAILURE() << record << ": " << error.what();
    }
  }
}

void expect_refusals(const Meanings& refusals, const RecordFormat& format = {}) {
  for (const auto& entry : refusals) {
    SCOPED_TRACE(entry.first);
    EXPECT_THAT(refusal([&] { meaning_of(entry.first, format); }),
                HasSubstr(as_json(entry.second)));
  }
}

/// A question, and then these turns.
std::string asked(const std::string& turns, const std::string& beside = "") {
  return fmt::format("{{'messages': [{{'role': 'user', 'content': 'q'}}, {}]{}}}", turns, beside);
}

std::string answered(const std::string& in_turn, const std::string& beside = "") {
  return asked(fmt::format("{{'role': 'assistant', 'content': 'r'{}}}", in_turn), beside);
}

std::string prompted(const std::string& beside) {
  return fmt::format("{{'prompt': 'q', 'completion': 'r', {}}}", beside);
}

const std::string listed_prompt =
    "'prompt': [{'role': 'user', 'content': 'p'}, {'role': 'assistant', 'content': 'o'}, "
    "{'role': 'user', 'content': 'q'}]";

TEST(TurnWeights, MakeATurnContextUnderEveryName) {
  for (const char* name : {"weight", "loss", "loss_mask", "step_loss_mask", "loss_weight",
                           "loss_scale", "train", "training"}) {
    const auto with = [&](const char* value) {
      return answered(fmt::format(", '{}': {}", name, value));
    };
    expect_meanings({{with("0"), "u:q -a:r"},
                     {with("false"), "u:q -a:r"},
                     {with("0.0"), "u:q -a:r"},
                     {with("1.0"), "u:q a:r"},
                     {with("true"), "u:q a:r"},
                     {with("null"), "u:q a:r"}});
    expect_refusals(
        {{with("0.5"), name},
         {with("[1, 0]"), name},
         {asked(fmt::format("{{'role': 'user', 'content': 'r', '{}': 1}}", name)), name}});
  }
  expect_meanings(
      {{answered(", 'masked': true"), "u:q -a:r"},
       {answered("", ", 'loss_mask': [0, 0]"), "u:q -a:r"},
       {asked("{'role': 'assistant', 'content': [{'type': 'text', 'text': 'r', 'train': false}]}"),
        "u:q -a:r"}});
  expect_refusals(
      {{answered(", 'train_detail': [{'begin_offset': 0, 'end_offset': 1, 'train': false}]"),
        "train_detail"},
       {answered(", 'weight': 1, 'loss': false"), "weights differ"},
       {answered(", 'prefix': true"), "prefix"},
       {answered("", ", 'loss_mask': [1]"), "loss_mask"},
       {asked("{'role': 'assistant', 'content': [{'text': 'r', 'train': false}, {'text': 's', "
              "'train': true}]}"),
        "weights differ"},
       {asked("{'role': 'assistant', 'content': [{'text': 'r', 'train': false}, {'text': 's'}]}"),
        "weights differ"}});
}

TEST(Prompts, AreContextAndTakeTheFieldsBesideThem) {
  expect_meanings(
      {{"{" + listed_prompt + ", 'completion': [{'role': 'assistant', 'content': 'r'}]}",
        "u:p -a:o u:q a:r"},
       {"{" + listed_prompt + ", 'completion': 'r', 'system': 's', 'input': 'i'}",
        "s:s u:p -a:o u:q\ni a:r"},
       {"{'prompt': 'q', 'completion': [{'role': 'user', 'content': 'q'}, {'role': 'assistant', "
        "'content': 'r'}]}",
        "u:q a:r"},
       {"{'prompt': '[{`role`: `user`, `content`: `q`}]', 'completion': 'r'}", "u:q a:r"},
       {prompted("'system': 's', 'input': 'i', 'history': [['p', 'o']]"),
        "s:s u:p -a:o u:q\ni a:r"},
       {prompted("'system_prompt': 's', 'context': 'c', 'reasoning': 't'"), "s:s u:q\nc a:r~t"},
       {prompted("'id': 3, 'source': 'x', 'category': 'y', 'label': 'good', 'reasoning': 'on'"),
        "u:q a:r"},
       {"{'prompt': 'Do i on j:', 'instruction': 'Do i', 'input': 'j', 'response': 'r'}",
        "u:Do i on j: a:r"},
       {"{'prompt': 'Add 2 to', 'input': 2, 'response': 4}", "u:Add 2 to\n2 a:4"},
       {"{'query': 'q', 'response': 'r', 'history': [['p', 'o']]}", "u:p a:o u:q a:r"},
       {"{'instruction': 'q', 'input': null, 'context': 'c', 'output': 'r'}", "u:q\nc a:r"},
       {"{'conversation': [{'human': 'q', 'assistant': 'r'}]}", "u:q a:r"},
       {"{'messages': [{'role': 'user', 'content': 'q'}], 'response': 'r'}", "u:q a:r"}});
  expect_meanings({{"{'input': 'q', 'system': 's', 'output': 'r'}", "s:s u:q a:r"},
                   {"{'instruction': 'i', 'input': 'q', 'output': 'r'}", "u:i\nq a:r"}},
                  {"", "input", "output"});
  expect_refusals({{"{'prompt': [{'role': 'assistant', 'content': 'o'}], 'completion': 'r'}",
                    "cannot continue"},
                   {prompted("'context': ['a', 'b']"), "field 'context'"},
                   {prompted("'messages': [{}, {}, {}]"), "more turns than 'prompt'"},
                   {"{'system': 's', 'messages': [{'role': 'system', 'content': 't'}]}",
                    "another system turn"}});
}

TEST(JudgedAnswers, AreLeftOutOrRefused) {
  expect_meanings({{prompted("'label': false"), "left out by label"},
                   {prompted("'label': 'False'"), "left out by label"},
                   {prompted("'label': true"), "u:q a:r"},
                   {answered("", ", 'kto_tag': false"), "left out by kto_tag"},
                   {prompted("'weight': 0"), "left out by weight"},
                   {"{'text': 't', 'label': false}", "t"}});
  expect_refusals(
      {{prompted("'label': 0"), "field 'label'"},
       {prompted("'weight': 2"), "field 'weight'"},
       {"{'prompt': 'q', 'chosen': 'r', 'rejected': 's'}", "field 'rejected'"},
       {answered("", ", 'rejected_response': 's'"), "rejected_response"},
       {"{'input': {}, 'preferred_output': [1], 'non_preferred_output': [1]}",
        "field 'non_preferred_output'"},
       {"{'prompt': 'q', 'completions': ['r'], 'labels': [true]}", "field 'completions'"}});
  expect_meanings({{"{'prompt': 'q', 'chosen': 'r', 'rejected': 's'}", "u:q a:r"}},
                  {"", "", "chosen"});
  expect_meanings({{"{'prompt': 'q', 'label': false}", "u:q a:false"}}, {"", "", "label"});
}

TEST(RecordKinds, AreTheStructuredOnesThatHaveValues) {
  expect_meanings(
      {{answered("", ", 'text': 't'"), "u:q a:r"},
       {"{'text': 't', 'instruction': 'q', 'output': 'r'}", "u:q a:r"},
       {"{'text': 't', 'messages': null, 'prompt': '', 'completion': '', 'input_ids': []}", "t"},
       {"{'text': null, 'prompt': 'q', 'completion': null, 'response': 'r'}", "u:q a:r"},
       {"{'prompt': 'q', 'completion': ''}", "u:q a:"},
       {"{'prompt': 'q', 'completion': 1.50}", "u:q a:1.50"},
       {"{'prompt': 'q', 'completion': 123456789012345678901234}",
        "u:q a:123456789012345678901234"},
       {"{'segments': [{'label': false, 'text': 'q'}, {'label': true, 'text': 'r'}], 'text': 't'}",
        "-q r"},
       {"{'segments': [{'start': 0, 'text': 'q'}], 'text': 't'}", "t"}});
}

TEST(RarerSpellings, AreHonouredOrRefusedToo) {
  const std::string answer = "{'role': 'assistant', 'content': 'a'";
  const std::string chat = "{'messages': [{'role': 'user', 'content': 'q'}, " + answer;
  expect_meanings({
      {chat + ", 'label': false}]}", "u:q -a:a{'label':false}"},
      {chat + ", 'thought': 't'}]}", "u:q a:a~t"},
      {chat + ", 'toolCalls': [{'name': 'f'}]}]}", "u:q a:a@f{}"},
      {chat + "}], 'train': false}", "left out by train"},
      {chat + "}], 'loss': 0.0, 'answer': 'b'}", "u:q a:a"},
      {chat + "}], 'system': [{'type': 'text', 'text': 's'}]}", "s:s u:q a:a"},
      {"{'messages': [{'role': 'user', 'content': 'q'}], 'output': 'b'}", "u:q a:b"},
      {"{'input_ids': [1, 2], 'mask': [1, 1]}", "12"},
  });
  expect_refusals({
      {chat + "}], 'label': -1}", "'label': -1 may be"},
      {chat + "}], 'label': 'Rejected'}", "'label'"},
      {chat + "}], 'loss_scale': 'last_round'}", "'loss_scale'"},
      {chat + "}], 'reasoning_content': 't'}", "'reasoning_content'"},
      {chat + "}], 'tool_calls': [{'name': 'f'}]}", "'tool_calls'"},
      {chat + ", 'reasoning_details': [{'text': 't'}]}]}", "'reasoning_details'"},
      {chat + "}], 'tools': [{'name': {'a value of type': 'duration'}}]}", "type 'duration'"},
      {"{'input_ids': [1, 2], 'mask': [0, 1]}", "'mask'"},
      {"{'input_ids': [1, 2], 'prompt_len': 1}", "'prompt_len'"},
  });
}

TEST(Media, AreRefusedByName) {
  expect_refusals(
      {{answered("", ", 'images': ['a.png']"), "field 'images'"},
       {prompted("'audio': {'path': 'a.wav'}"), "field 'audio'"},
       {answered(", 'videos': ['a.mp4']"), "field 'videos'"},
       {asked("{'role': 'user', 'content': [{'type': 'image_url', 'image_url': {'url': 'u'}}]}"),
        "image_url"},
       {asked("{'role': 'user', 'content': [{'type': 'image', 'text': null}]}"), "type 'image'"},
       {asked("{'role': 'tool', 'content': [{'type': 'image', 'source': {}}]}"), "type 'image'"}});
  expect_meanings({{answered("", ", 'images': [], 'video': null"), "u:q a:r"}});
}

TEST(ToolCalls, AreTheSameInEveryTrainersForm) {
  const std::string wanted = "u:q a:@f{'z':1.0,'a':2}@g{} t:o";
  const std::string call = "{`name`: `f`, `arguments`: {`z`: 1.0, `a`: 2}}";
  for (const std::string& turns : Words{
           ("{'role': 'assistant', 'content': null, 'tool_calls': [{'type': 'function', "
            "'function': {'name': 'f', 'arguments': '{`z`: 1.0, `a`: 2}'}}, {'function': {'name': "
            "'g'}}]}, {'role': 'tool', 'content': 'o'}"),
           "{'role': 'assistant', 'tool_calls': '[" + call +
               ", {`name`: `g`}]'}, {'role': 'ipython', 'content': 'o'}",
           "{'from': 'function_call', 'value': '[" + call +
               ", {`name`: `g`}]'}, {'from': 'observation', 'value': 'o'}",
           "{'from': 'function_call', 'value': '<tool_call>" + call +
               "</tool_call> <tool_call>{`name`: `g`}</tool_call>'}, {'role': 'function', "
               "'content': 'o'}",
           "{'role': 'tool_call', 'content': '" + call +
               "'}, {'role': 'tool_call', 'content': {'name': 'g'}}, {'role': 'tool_response', "
               "'content': 'o'}",
           ("{'role': 'assistant', 'content': [{'type': 'tool_use', 'name': 'f', 'input': {'z': "
            "1.0, 'a': 2}}, {'type': 'tool_call', 'value': '{`name`: `g`}'}]}, {'role': 'user', "
            "'content': [{'type': 'tool_result', 'content': [{'type': 'text', 'text': 'o'}]}]}")}) {
    expect_meanings({{asked(turns), wanted}});
  }
  expect_meanings(
      {{answered(", 'function_call': {'name': 'f', 'arguments': 'x = 1'}"), "u:q a:r@f'x = 1'"},
       {answered(", 'tool_calls': [{'id': 'c1', 'name': 'f', 'arguments': {}}]"), "u:q a:r@f{}c1"},
       {asked("{'from': 'function_call', 'value': '<think>[t]</think> {`name`: `f`}'}"),
        "u:q a:<think>[t]</think>@f{}"},
       {asked("{'from': 'function_call', 'value': '{`name`: `f`, `args`: {`a`: `<tool_call>`}}'}"),
        "u:q a:@f{'a':'<tool_call>'}"},
       {asked("{'role': 'assistant', 'content': 'r'}, {'role': 'tool_call', 'content': '{`name`: "
              "`f`}'}"),
        "u:q a:r@f{}"},
       {asked("{'role': 'tool', 'name': 'f', 'tool_call_id': 'c1', 'x': null, 'content': {'z': [1, "
              "2], 'a': 1}}"),
        "u:q t:{'z': [1, 2], 'a': 1}{'name':'f','tool_call_id':'c1'}"}});
  expect_refusals(
      {{answered(", 'tool_calls': [{'type': 'custom'}]"), "field 'tool_calls'"},
       {asked("{'from': 'function_call', 'value': 'f(1)'}"), "calls as JSON"},
       {asked("{'role': 'user', 'content': 'r', 'tool_calls': [{'name': 'f'}]}"), "tool_calls"},
       {asked("{'role': 'assistant', 'content': 'r', 'loss': false}, {'role': 'tool_call', "
              "'content': '{`name`: `f`}'}"),
        "weights differ"}});
}

TEST(ReasoningAndVariables, ReachTheChatInTheirOwnOrder) {
  const std::string tools =
      "u:q a:r {'tools':[{'type':'function','function':{'name':'f','description':'d'}}]}";
  expect_meanings(
      {{answered(", 'reasoning_content': 't'"), "u:q a:r~t"},
       {answered(", 'thinking': 't', 'reasoning': 't'"), "u:q a:r~t"},
       {asked("{'role': 'assistant', 'content': [{'type': 'thinking', 'thinking': [{'text': "
              "'t'}]}, {'type': 'text', 'value': 'r'}]}"),
        "u:q a:r~t"},
       {answered(
            "", ", 'tools': [{'type': 'function', 'function': {'name': 'f', 'description': 'd'}}]"),
        tools},
       {answered("", ", 'tools': '[{`name`: `f`, `description`: `d`}]'"), tools},
       {prompted("'functions': [{'name': 'f', 'description': 'd'}]"), tools},
       {answered("", ", 'tools': '[]', 'documents': null"), "u:q a:r"},
       {answered("",
                 ", 'documents': [{'title': 't', 'text': 'x'}], 'chat_template_kwargs': {'z': 1.0, "
                 "'a': null, 'b': false}"),
        "u:q a:r {'documents':[{'title':'t','text':'x'}],'z':1.0,'b':false}"},
       {answered("", ", 'enable_thinking': 'False'"), "u:q a:r {'enable_thinking':false}"}});
  expect_refusals(
      {{answered(", 'thinking': 't', 'reasoning': 'u'"), "other reasoning"},
       {answered("", ", 'tools': ['search']"), "field 'tools'"},
       {answered("", ", 'chat_template_kwargs': {'messages': []}"), "chat_template_kwargs"}});
}

TEST(TokenRecords, TakeTheirTargetsFromEveryMaskAndComeApartIfPacked) {
  const auto with = [](const std::string& more) {
    return "{'input_ids': [5, 6, 7, 8], " + more + "}";
  };
  for (const char* name : {"completion_mask", "assistant_masks", "loss_mask", "labels_mask"}) {
    expect_meanings({{with(fmt::format("'{}': [0, false, 1.0, true]", name)), "-5-678"}});
    expect_refusals({{with(fmt::format("'{}': [0, 1]", name)), name},
                     {with(fmt::format("'{}': [0, 1, 0.5, 1]", name)), name},
                     {prompted(fmt::format("'{}': [0, 1]", name)), name}});
  }
  expect_meanings(
      {{with("'labels': [5, 6, 7, -100], 'completion_mask': [0, 1, 1, 1], 'assistant_masks': [1, "
             "0, 1, 1]"),
        "-5-67-8"},
       {with("'labels': null, 'attention_mask': [0, 1, 1, 1], 'position_ids': [1, 0, 1, 0]"),
        "67 8"},
       {with("'seq_lengths': [1, 3]"), "5 678"},
       {with("'cu_seqlens': [0, 2, 4], 'position_ids': [0, 1, 0, 1]"), "56 78"}});
  expect_refusals({{with("'position_ids': [3, 4, 5, 6]"), "position_ids"},
                   {with("'seq_lengths': [1, 2]"), "seq_lengths"},
                   {with("'seq_lengths': [1, 3], 'position_ids': [0, 1, 0, 1]"), "other tokens"},
                   {with("'shift_labels': [6, 7, 8, -100]"), "shift_labels"}});
}

TEST(ColumnRoles, KeepToolsVerdictsAndTheFieldsOfTurns) {
  expect_meanings({{"{'m': [{'from': 'gpt', 'value': 'r', 'weight': 0, 'name': 'n'}], 't': "
                    "[{'name': 'f'}], 'images': [1]}",
                    "-a:r{'name':'n'} {'tools':[{'type':'function','function':{'name':'f'}}]}"},
                   {"{'m': [{'from': 'gpt', 'value': 'r'}], 'ok': 0}", "left out by kto_tag"}},
                  {.columns = {ColumnRoles::parse("messages=m,tools=t,label=ok")}});
  expect_meanings({{"{'prompt': 'q', 'a': 2.50, 'why': 't', 'system': 's'}", "u:q a:2.50~t"},
                   {"{" + listed_prompt + ", 'a': 'r'}", "u:p -a:o u:q a:r"}},
                  {.columns = {ColumnRoles::parse("prompt=prompt,response=a,reasoning=why")}});
  expect_meanings({{"{" + listed_prompt.substr(0, listed_prompt.size() - 1) +
                        ", {'role': 'gpt', 'content': 'r'}]}",
                    "u:p -a:o u:q a:r"}},
                  {.columns = {ColumnRoles::parse("prompt=prompt,response=prompt")}});
  expect_meanings({{"{'q': 'q', 'r': 'r', 'h': [['p', 'o']]}", "u:p -a:o u:q a:r"}},
                  {.columns = {ColumnRoles::parse("prompt=q,response=r,masked_history=h")}});
}

TEST(FirstReleasesRecords, MeanWhatTheyMeantThen) {
  expect_meanings(
      {{answered(", 'loss_mask': 0, 'thinking': 't', 'name': 'n'",
                 ", 'images': [1], 'functions': [1], 'documents': [1], 'history': [['p', 'o']]"),
        "u:q a:r"},
       {asked("{'role': 'user', 'weight': 1, 'content': [{'type': 'thinking', 'text': 't'}]}"),
        "u:q u:t"},
       {answered("", ", 'text': 't'"), "t"},
       {"{'text': 't', 'instruction': 'q', 'output': 'r'}", "t"},
       {"{'instruction': 'q', 'input': null, 'context': 'c', 'output': 'r', 'tools': [{'name': "
        "'f'}]}",
        "u:q a:r"},
       {"{" + listed_prompt + ", 'completion': [{'role': 'assistant', 'content': 'r'}]}",
        "u:p a:o u:q a:r"},
       {prompted("'label': false, 'weight': 2, 'rejected': 's', 'system': 's', 'input': 'i', "
                 "'history': [['p', 'o']]"),
        "u:q a:r"},
       {"{'input_ids': [5, 6], 'completion_mask': [0, 1], 'position_ids': [0, 0]}", "56"}},
      {.encoding = {.follows_first_release = true}});
}

EncodedRecord encoded_from(const std::string& record) {
  const auto file = std::make_shared<RecordFile>(RecordFile{"a.jsonl"});
  return RecordEncoder(fixture("tied"), rules_for(999), {}).encode({file, 1, {as_json(record)}});
}

TEST(EncodedRecords, SayWhyTheyAreLeftOutAndWhatTheySpell) {
  EXPECT_EQ(encoded_from(prompted("'label': false")).left_out, "\"label\": false");
  EXPECT_TRUE(encoded_from(prompted("'label': false")).examples.empty());
  for (const auto& [record, token] :
       Meanings{{"{'text': 'a </s> b'}", "</s>"},
                {"{'segments': [{'text': 'a<s>b', 'label': 1}]}", "<s>"},
                {"{'prompt': '<s>a', 'completion': 'b'}", "<s>"},
                {"{'prompt': 'a', 'completion': '<s> b</s> '}", "</s>"},
                {"{'prompt': 'What is <s>?', 'completion': 'A <b>'}", ""},
                {asked("{'role': 'assistant', 'content': '</s>'}"), ""}}) {
    EXPECT_EQ(encoded_from(record).spelled_token, token) << record;
  }
}

TEST(EncodedRecords, RefuseCallsInAFieldThatTheTemplateNeverReads) {
  EXPECT_THAT(refusal([] { encoded_from(answered(", 'function_calls': 'f()'")); }),
              HasSubstr("function_calls"));
}

TEST(RecordPrompts, HaveTheToolsAndTheCallAsTheTemplateWritesThem) {
  const RecordEncoder encoder(fixture("tied"), rules_for(9999),
                              {.encoding = {.chat_template = "chatml-tools"}});
  const RawRecord record{
      std::make_shared<RecordFile>(RecordFile{"a.jsonl"}),
      1,
      {as_json(asked(
          "{'from': 'function_call', 'value': {'name': 'f', 'arguments': {'z': 1.0, 'a': 2}}}",
          ", 'tools': [{'name': 'f'}]"))}};
  const Prompt prompt = encoder.prompt(record);
  const Example whole = encoder.encode(record).examples.at(0);
  const auto answer =
      std::ranges::find_if(whole.labels, [](Token label) { return label != no_target; });
  EXPECT_EQ(prompt.ids,
            std::vector(whole.ids.begin(), whole.ids.begin() + (answer - whole.labels.begin())));
  EXPECT_EQ(prompt.text, "q");
  std::string reference = prompt.reference.value();
  std::erase(reference, ' ');  // This tokenizer decodes with a space after each token.
  EXPECT_THAT(reference, AllOf(testing::StartsWith("<tool_call>"), HasSubstr("\"arguments\":")));
}

TEST(OrderedParsing, KeepsOrderAndLimitsForAnyNumberOfKeys) {
  for (const int keys : {3, 200'000}) {
    std::string members;
    for (int key = keys; key > 1; --key) members += fmt::format(",\"{}\":[1.0,{{}}]", key);
    EXPECT_TRUE(parse_ordered_json("{\"a\":1" + members + ",\"a\":2}").dump() ==
                "{\"a\":2" + members + "}");
  }
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(parse_ordered_json(nested(100)).dump(), nested(100));
  EXPECT_THAT(refusal([&] { parse_ordered_json(nested(101)); }), HasSubstr("nested"));
  EXPECT_THAT(refusal([] { parse_ordered_json("[1] 2"); }), HasSubstr("broken JSON"));
}

}  // namespace
}  // namespace lockstep::test
