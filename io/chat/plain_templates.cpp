#include "io/chat/plain_templates.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/text/unicode.hpp"
#include "io/tokenizer/tokenizer_files.hpp"

namespace lockstep {
namespace {

constexpr std::string_view plain_skeleton =
    R"({%- set state = namespace(text='', turns=0, before=@start@, gaps=@first_gaps@) %}
{%- macro part(text) %}
    {{- state.before + (state.gaps[1 if text.startswith(' ') else 0] + text if text else '') }}
{%- endmacro %}
{%- for message in messages %}
@preamble@    {%- if message.role == 'assistant' %}
        {{- part(state.text + @response@ + message.content) + @end@ }}
        {%- set state.text = '' %}
        {%- set state.turns = 0 %}
        {%- set state.before = '' %}
        {%- set state.gaps = @later_gaps@ %}
    {%- else %}
        {%- set state.text = state.text + @turn@ %}
        {%- set state.turns = state.turns + 1 %}
    {%- endif %}
{%- endfor %}
{{- part(state.text + (@response@ if add_generation_prompt else '')) }})";

constexpr std::string_view alpaca_opening =
    R"(    {%- if loop.first and message.role != 'system' %}
        {%- set state.text = @paired@ if message.input or @input@ in message.content else @alone@ %}
    {%- endif %}
)";

constexpr std::string_view alpaca_turn =
    R"(('\n\n### Instruction:\n' if message.role != 'system' else ('' if loop.first else '\n\n'))
            + message.content + (@input@ + message.input if message.input else ''))";

std::string spelled_out(const Tokenizer& tokenizer, std::span<const Token> ids) {
  std::string text;
  for (const Token id : ids) text += tokenizer.spelling_of(id);
  return text;
}

/// Training tokenises each exchange as a text of its own, which SentencePiece starts with a space.
/// This finds whether one must be written after `before`, for a text without and with its own.
std::string gaps_after(const Tokenizer& tokenizer, const std::string& before) {
  Json gaps;
  for (const std::string text : {"a", " a"}) {
    std::vector<Token> apart = tokenizer.encode(before);
    std::ranges::copy(tokenizer.encode(text), std::back_inserter(apart));
    const bool needs_space = tokenizer.encode(before + text) != apart &&
                             tokenizer.encode(fmt::format("{} {}", before, text)) == apart;
    gaps.push_back(needs_space ? " " : "");
  }
  return gaps.dump();
}

}  // namespace

std::string alpaca_preamble(bool has_input) {
  return fmt::format(
      "Below is an instruction that describes a task{}. Write a response that appropriately "
      "completes the request.",
      has_input ? ", paired with an input that provides further context" : "");
}

ChatText plain_prompt(std::span<const Message> turns, bool is_alpaca, bool is_first) {
  const bool has_system = !turns.empty() && turns.front().role == "system";
  ChatText prompt{is_alpaca && is_first && !has_system ? alpaca_preamble(false) : "", {}};
  std::string& text = prompt.text;
  for (const Message& turn : turns) {
    if (!is_alpaca) {
      text += &turn == turns.data() ? "" : "\n";
    } else if (turn.role != "system") {
      text += "\n\n### Instruction:\n";
    } else if (!is_first || &turn != turns.data()) {
      text += "\n\n";
    }
    std::size_t begin = text.size();
    text += turn.content;
    // An Alpaca record's turns already hold the preamble and the heading of its input.
    if (is_alpaca &&
        (turn.content == alpaca_preamble(true) || turn.content == alpaca_preamble(false)))
      continue;
    const std::size_t heading =
        is_alpaca ? text.find(alpaca_input_heading, begin) : std::string::npos;
    if (heading != std::string::npos) {
      prompt.prompt_texts.push_back({begin, heading});
      begin = heading + alpaca_input_heading.size();
    }
    prompt.prompt_texts.push_back({begin, text.size()});
  }
  if (is_alpaca) text += "\n\n### Response:\n";
  return prompt;
}

std::string plain_template_in_jinja(const TokenizerFiles& files, bool is_alpaca) {
  const Tokenizer& tokenizer = files.tokenizer;
  const std::string start = spelled_out(tokenizer, tokenizer.framing().before_text());
  const std::string end = spelled_out(tokenizer, files.after_text());
  std::string text(plain_skeleton);
  const auto put = [&](const char* name, std::string_view value) {
    text = unicode::replaced(text, name, value);
  };
  put("@preamble@", is_alpaca ? alpaca_opening : "");
  put("@turn@", is_alpaca ? alpaca_turn : R"(('\n' if state.turns else '') + message.content)");
  put("@response@", is_alpaca ? R"('\n\n### Response:\n')" : "''");
  put("@paired@", Json(alpaca_preamble(true)).dump());
  put("@alone@", Json(alpaca_preamble(false)).dump());
  put("@input@", Json(alpaca_input_heading).dump());
  put("@first_gaps@", gaps_after(tokenizer, start));
  put("@later_gaps@", gaps_after(tokenizer, end));
  put("@start@", Json(start).dump());
  put("@end@", Json(end).dump());
  return text;
}

}  // namespace lockstep
