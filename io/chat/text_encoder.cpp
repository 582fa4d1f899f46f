#include "io/chat/text_encoder.hpp"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>

#include "io/chat/chat_rows.hpp"
#include "io/chat/dropped_fields.hpp"
#include "io/chat/plain_templates.hpp"
#include "io/chat/targets.hpp"
#include "io/tokenizer/tokenizer_files.hpp"
#include "io/weights/exported_config.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

void append_tokens(Example& example, std::span<const Token> ids, bool are_targets) {
  example.ids.insert(example.ids.end(), ids.begin(), ids.end());
  for (const Token id : ids) example.labels.push_back(are_targets ? id : no_target);
}

TokenSpan moved_by(TokenSpan span, Index tokens) {
  return {span.begin + tokens, span.end + tokens};
}

void append_example(Example& example, const Example& part) {
  for (const TokenSpan span : part.prompt_texts)
    example.prompt_texts.push_back(moved_by(span, std::ssize(example.ids)));
  example.ids.insert(example.ids.end(), part.ids.begin(), part.ids.end());
  example.labels.insert(example.labels.end(), part.labels.begin(), part.labels.end());
}

/// The lengths that transformers leaves of two texts: the longer one loses tokens first.
std::array<Index, 2> longest_first(Index first, Index second, Index room) {
  if (first + second <= room) return {first, second};
  const Index shorter = std::min({first, second, room / 2});
  if (first > second) return {room - shorter, shorter};
  return {shorter, room - shorter};
}

/// Makes the last of its texts the only targets.
Example with_last_text_as_answer(Example example, bool has_answer) {
  example.labels.assign(example.ids.size(), no_target);
  if (!has_answer || example.prompt_texts.empty()) return example;
  const auto [begin, end] = example.prompt_texts.back();
  example.prompt_texts.pop_back();
  std::copy(example.ids.begin() + begin, example.ids.begin() + end, example.labels.begin() + begin);
  return example;
}

}  // namespace

struct TextEncoder::Parts {
  Parts(const Path& model_folder, const EncoderSettings& encoding)
      : files(read_tokenizer_files(encoding.tokenizer_in(model_folder), model_folder,
                                   encoding.added_tokens)),
        chat_template(encoding.tokenizer_in(model_folder), encoding, files),
        parses_special_tokens(encoding.parses_special_tokens),
        reports_spellings(!encoding.has_chosen_parsing && !encoding.follows_first_release),
        follows_first_release(encoding.follows_first_release),
        start(files.tokenizer.framing().before_text()),
        end(files.after_text()),
        stops(declared_end_tokens(model_folder)) {}

  std::string marked(const std::string& text) const {
    return parses_special_tokens ? text : files.tokenizer.as_plain_text(text);
  }

  OrderedJson marked_values(const OrderedJson& value) const {
    if (value.is_string()) return marked(value.get_ref<const std::string&>());
    if (!value.is_structured()) return value;
    OrderedJson result = value.is_array() ? OrderedJson::array() : OrderedJson::object();
    for (const auto& item : value.items()) {
      if (value.is_array()) {
        result.push_back(marked_values(item.value()));
      } else {
        // The map's own insertion would search all earlier keys.
        result.get_ref<OrderedJson::object_t&>().emplace_back(marked(item.key()),
                                                              marked_values(item.value()));
      }
    }
    return result;
  }

  Chat marked(const Chat& chat) const {
    if (chat.needs_template && chat_template.source().is_missing && !chat_template.exists() &&
        !follows_first_release) {
      throw InputError(
          "the model has no chat template, so nothing would mark the turns of this chat; give "
          "--template chatml, another model's as --template MODEL, or --template none to run them "
          "together");
    }
    Chat result{{}, marked_values(chat.variables)};
    for (const Message& turn : chat.turns) {
      Message& copy = result.turns.emplace_back(Message{marked(turn.role),
                                                        marked(turn.content),
                                                        marked(turn.reasoning),
                                                        {},
                                                        turn.is_context,
                                                        marked_values(turn.other_fields)});
      for (const ToolCall& call : turn.calls)
        copy.calls.push_back({marked(call.name), marked_values(call.arguments), marked(call.id)});
    }
    return result;
  }

  /// Text that spells out the start or end tokens itself does not get them twice.
  void open(Example& example, bool start_is_target) const {
    if (parses_special_tokens && example.ids.size() >= start.size() &&
        std::equal(start.begin(), start.end(), example.ids.begin())) {
      return;
    }
    example.ids.insert(example.ids.begin(), start.begin(), start.end());
    example.labels.insert(example.labels.begin(), start.begin(), start.end());
    if (!start_is_target) std::fill_n(example.labels.begin(), start.size(), no_target);
    for (TokenSpan& span : example.prompt_texts) span = moved_by(span, std::ssize(start));
  }

  void close(Example& example) const {
    const bool is_closed = !end.empty() && !example.labels.empty() &&
                           example.labels.back() == end.back() &&
                           (parses_special_tokens || files.tokenizer.is_parsed(end.back()));
    if (!is_closed) append_tokens(example, end, true);
  }

  Example tokens_of(ChatText text) const {
    if (follows_first_release) text.prompt_texts.clear();
    return with_targets(files.tokenizer, text);
  }

  /// GLM's answers have no end token of their own: the model stops at the start of the next turn.
  void learn_where_to_stop(Example& example) const {
    const auto is_stop = [&](std::size_t at) {
      return std::ranges::count(stops, example.ids[at]) > 0;
    };
    for (std::size_t at = 2; at < example.ids.size(); ++at) {
      const bool follows_answer =
          example.labels[at] == no_target && example.labels[at - 1] != no_target;
      if (follows_answer && is_stop(at) && !is_stop(at - 1) && !is_stop(at - 2))
        example.labels[at] = example.ids[at];
    }
  }

  /// Unless it `parts_answers`, a token may span a prompt and its answer, which is one more text.
  Example plain_chat(const Chat& chat, bool asks_for_answer, bool parts_answers = true) const {
    refuse_all_but_content(chat);
    const std::span<const Message> turns = chat.turns;
    Example example;
    std::size_t first = 0;
    const auto prompt_until = [&](std::size_t last) {
      return plain_prompt(turns.subspan(first, last - first), chat_template.source().is_alpaca,
                          first == 0);
    };
    for (std::size_t turn = 0; turn < turns.size(); ++turn) {
      if (turns[turn].role != "assistant") continue;
      ChatText text = prompt_until(turn);
      (parts_answers ? text.answers : text.prompt_texts)
          .push_back({text.text.size(), text.text.size() + turns[turn].content.size()});
      text.text += turns[turn].content;
      const Index begin = std::ssize(example.ids);
      append_example(example, tokens_of(std::move(text)));
      if (!parts_answers) example.labels = example.ids;
      close(example);
      if (asks_for_answer || turns[turn].is_context)
        std::fill(example.labels.begin() + begin, example.labels.end(), no_target);
      first = turn + 1;
    }
    if (asks_for_answer || first < turns.size())
      append_example(example, tokens_of(prompt_until(turns.size())));
    open(example, false);
    return example;
  }

  TokenizerFiles files;
  ChatTemplate chat_template;
  bool parses_special_tokens;
  bool reports_spellings;
  bool follows_first_release;
  std::vector<Token> start;
  std::vector<Token> end;
  std::vector<Token> stops;  ///< At which the model's folder says that generation ends.
};

TextEncoder::TextEncoder(const Path& model_folder, std::string chat_template,
                         bool parses_special_tokens)
    : TextEncoder(model_folder, EncoderSettings{.chat_template = std::move(chat_template),
                                                .parses_special_tokens = parses_special_tokens}) {}

TextEncoder::TextEncoder(const Path& model_folder, const EncoderSettings& encoding)
    : parts_(std::make_shared<const Parts>(model_folder, encoding)) {}

Example TextEncoder::text(const std::string& text) const {
  Example example{parts_->files.tokenizer.encode(parts_->marked(text)), {}};
  example.labels = example.ids;
  parts_->close(example);
  parts_->open(example, true);
  return example;
}

Example TextEncoder::segments(std::span<const Segment> parts) const {
  ChatText whole;
  for (const auto& [text, is_target] : parts) {
    const std::size_t begin = whole.text.size();
    whole.text += parts_->marked(text);
    if (!is_target) continue;
    if (whole.answers.empty() || whole.answers.back().end < begin)
      whole.answers.push_back({begin, begin});
    whole.answers.back().end = whole.text.size();
  }
  Example example = with_targets(parts_->files.tokenizer, whole);
  if (!parts.empty() && parts.back().is_target) parts_->close(example);
  parts_->open(example, false);
  return example;
}

// As in transformers, a Jinja template writes all special tokens itself.
std::vector<Example> TextEncoder::chat(const Chat& chat) const {
  const Chat marked = parts_->marked(chat);
  const ChatTemplate& chosen = parts_->chat_template;
  if (!chosen.exists()) return {parts_->plain_chat(marked, false)};
  if (parts_->follows_first_release) return {parts_->tokens_of(whole_chat(chosen, marked))};
  std::vector<Example> examples;
  for (ChatText& row : rows_of_chat(chosen, marked)) {
    examples.push_back(parts_->tokens_of(std::move(row)));
    if (!chosen.has_generation_blocks()) parts_->learn_where_to_stop(examples.back());
  }
  return examples;
}

std::vector<Message> TextEncoder::instruction(const std::string& instruction,
                                              const std::string& input,
                                              const std::string& system) const {
  const bool is_alpaca = parts_->chat_template.source().is_alpaca;
  std::vector<Message> turns;
  if (!system.empty() || is_alpaca)
    turns.push_back({"system", system.empty() ? alpaca_preamble(!input.empty()) : system});
  const std::string separator(is_alpaca ? alpaca_input_heading : "\n");
  turns.push_back({"user", input.empty() ? instruction : instruction + separator + input});
  return turns;
}

Example TextEncoder::prompt(const Chat& chat) const {
  const Chat marked = parts_->marked(chat);
  const ChatTemplate& chosen = parts_->chat_template;
  if (!chosen.exists()) return parts_->plain_chat(marked, true);
  ChatText text = prompt_of_chat(chosen, marked);
  if (!parts_->follows_first_release)
    refuse_dropped_fields(chosen, marked, {0, marked.turns.size(), true}, text.text);
  return parts_->tokens_of(std::move(text));
}

std::string TextEncoder::special_token_in(const std::string& text) const {
  const Tokenizer& tokenizer = parts_->files.tokenizer;
  if (!parts_->reports_spellings || parts_->marked(text).size() == text.size()) return "";
  for (const Token id : tokenizer.encode(text)) {
    const bool is_spelled =
        tokenizer.stays_text(id) && text.find(tokenizer.spelling_of(id)) != std::string::npos;
    if (is_spelled) return tokenizer.spelling_of(id);
  }
  return "";
}

Example TextEncoder::to_classify(const std::string& first, const std::string* second,
                                 Index max_length, bool& was_cut) const {
  const Tokenizer& tokenizer = parts_->files.tokenizer;
  const Framing::Layout& layout =
      second != nullptr ? tokenizer.framing().pair : tokenizer.framing().single;
  std::array<std::vector<Token>, 2> texts{tokenizer.encode(parts_->marked(first))};
  if (second != nullptr) texts[1] = tokenizer.encode(parts_->marked(*second));

  Index added = 0;
  for (const Framing::Part& part : layout) added += std::ssize(part.ids);
  if (max_length <= added) {
    throw InputError(fmt::format(
        "a length of {} leaves no room for text beside the tokenizer's {} special tokens",
        max_length, added));
  }
  const Index wanted = std::ssize(texts[0]) + std::ssize(texts[1]);
  const auto kept = longest_first(std::ssize(texts[0]), std::ssize(texts[1]), max_length - added);
  was_cut = kept[0] + kept[1] < wanted;

  Example example;
  for (const Framing::Part& part : layout) {
    const std::span<const Token> ids =
        part.text ? std::span<const Token>(texts.at(*part.text)).first(kept.at(*part.text))
                  : part.ids;
    const bool follows_type_0 = example.first_length == std::ssize(example.ids);
    example.ids.insert(example.ids.end(), ids.begin(), ids.end());
    if (part.type == 0 && follows_type_0) example.first_length = std::ssize(example.ids);
  }
  return example;
}

Example TextEncoder::chat_to_score(const Chat& chat, bool refuses_lost_fields) const {
  const Chat marked = parts_->marked(chat);
  const ChatTemplate& chosen = parts_->chat_template;
  Example example;
  if (chosen.exists()) {
    ChatText whole = finished_chat(chosen, marked);
    if (refuses_lost_fields)
      refuse_dropped_fields(chosen, marked, {0, marked.turns.size()}, whole.text);
    example = parts_->tokens_of(std::move(whole));
  } else {
    example = parts_->plain_chat(marked, false, false);
  }
  example.first_length = std::ssize(example.ids);
  return with_last_text_as_answer(std::move(example), !chat.turns.back().content.empty());
}

Example TextEncoder::text_to_score(const std::string& whole) const {
  Example example = text(whole);
  example.first_length = std::ssize(example.ids);
  const Index end = example.first_length - std::ssize(parts_->end);
  example.prompt_texts = {{std::min(std::ssize(parts_->start), end), end}};
  return with_last_text_as_answer(std::move(example), true);
}

Example TextEncoder::framed_to_score(const std::string& first,
                                     const std::optional<std::string>& second) const {
  const Tokenizer& tokenizer = parts_->files.tokenizer;
  Example example;
  for (const Framing::Part& part : second ? tokenizer.framing().pair : tokenizer.framing().single) {
    const Index begin = std::ssize(example.ids);
    const std::vector<Token> ids =
        part.text ? tokenizer.encode(parts_->marked(part.text == 0 ? first : second.value_or("")))
                  : part.ids;
    example.ids.insert(example.ids.end(), ids.begin(), ids.end());
    if (part.text) example.prompt_texts.push_back({begin, std::ssize(example.ids)});
    if (part.type == 0 && example.first_length == begin) example.first_length += std::ssize(ids);
  }
  return with_last_text_as_answer(std::move(example), true);
}

std::string TextEncoder::decode(std::span<const Token> ids, bool skips_special) const {
  const std::string text = parts_->files.tokenizer.decode(ids, skips_special);
  return parts_->files.tidies_spaces ? tokenizing::tidied(text) : text;
}

std::optional<Token> TextEncoder::end_token() const { return parts_->files.end_token; }

std::vector<Token> TextEncoder::after_answers() const {
  if (!parts_->chat_template.exists()) return parts_->end;
  return parts_->files.tokenizer.encode(text_after_last_answer(parts_->chat_template), true);
}

std::string TextEncoder::template_in_jinja() const {
  const ChatTemplate& chosen = parts_->chat_template;
  return chosen.exists() ? chosen.source().text
                         : plain_template_in_jinja(parts_->files, chosen.source().is_alpaca);
}

const ChatTemplate& TextEncoder::chat_template() const { return parts_->chat_template; }

const TokenizerFiles& TextEncoder::files() const { return parts_->files; }

std::uint64_t TextEncoder::vocabulary_fingerprint() const { return parts_->files.fingerprint; }

std::uint64_t TextEncoder::fingerprint() const {
  const std::string settings =
      fmt::format("{} {} {}", parts_->chat_template.source().is_alpaca,
                  parts_->parses_special_tokens, parts_->chat_template.source().text);
  return XXH3_64bits_withSeed(settings.data(), settings.size(), parts_->files.fingerprint);
}

}  // namespace lockstep
