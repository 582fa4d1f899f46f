#include "io/tokenizer/text_encoder.hpp"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>

#include "io/tokenizer/chat_template.hpp"
#include "io/tokenizer/plain_templates.hpp"
#include "io/tokenizer/targets.hpp"
#include "io/tokenizer/tokenizer_files.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

void append_tokens(Example& example, std::span<const Token> ids, bool are_targets) {
  example.ids.insert(example.ids.end(), ids.begin(), ids.end());
  for (const Token id : ids) example.labels.push_back(are_targets ? id : no_target);
}

/// The lengths that transformers leaves of two texts: the longer one loses tokens first.
std::array<Index, 2> longest_first(Index first, Index second, Index room) {
  if (first + second <= room) return {first, second};
  const Index shorter = std::min({first, second, room / 2});
  if (first > second) return {room - shorter, shorter};
  return {shorter, room - shorter};
}

}  // namespace

struct TextEncoder::Parts {
  Parts(const Path& model_folder, const EncoderSettings& encoding)
      : files(read_tokenizer_files(encoding.tokenizer_in(model_folder), model_folder)),
        chat_template(encoding.tokenizer_in(model_folder), encoding, files),
        parses_special_tokens(encoding.parses_special_tokens),
        start(files.tokenizer.framing().before_text()),
        end(files.after_text()) {}

  std::string marked(const std::string& text) const {
    return parses_special_tokens ? text : files.tokenizer.as_plain_text(text);
  }

  std::vector<Message> marked(std::span<const Message> messages) const {
    std::vector<Message> result;
    for (const Message& turn : messages)
      result.push_back({marked(turn.role), marked(turn.content)});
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
  }

  void close(Example& example) const {
    const bool is_closed = parses_special_tokens && !end.empty() && !example.labels.empty() &&
                           example.labels.back() == end.back();
    if (!is_closed) append_tokens(example, end, true);
  }

  Example plain_chat(std::span<const Message> messages, bool asks_for_answer) const {
    const bool is_alpaca = chat_template.is_alpaca();
    Example example;
    std::size_t first = 0;
    const auto prompt_until = [&](std::size_t last) {
      return plain_prompt(messages.subspan(first, last - first), is_alpaca, first == 0);
    };
    for (std::size_t turn = 0; turn < messages.size(); ++turn) {
      if (messages[turn].role != "assistant") continue;
      const std::string prompt = prompt_until(turn);
      const std::string whole = prompt + messages[turn].content;
      const Example part = with_targets(files.tokenizer, {whole, {{prompt.size(), whole.size()}}});
      example.ids.insert(example.ids.end(), part.ids.begin(), part.ids.end());
      example.labels.insert(example.labels.end(), part.labels.begin(), part.labels.end());
      close(example);
      first = turn + 1;
    }
    if (asks_for_answer || first < messages.size()) {
      append_tokens(example, files.tokenizer.encode(prompt_until(messages.size())), false);
    }
    open(example, false);
    return example;
  }

  TokenizerFiles files;
  ChatTemplate chat_template;
  bool parses_special_tokens;
  std::vector<Token> start;
  std::vector<Token> end;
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

std::vector<Example> TextEncoder::chat(const Chat& chat) const {
  const std::vector<Message> turns = parts_->marked(chat.turns);
  if (!parts_->chat_template.exists()) return {parts_->plain_chat(turns, false)};
  // As in transformers, a template writes all special tokens itself.
  return {with_targets(parts_->files.tokenizer, parts_->chat_template.finished(turns))};
}

std::vector<Message> TextEncoder::instruction(const std::string& instruction,
                                              const std::string& input,
                                              const std::string& system) const {
  const bool is_alpaca = parts_->chat_template.is_alpaca();
  std::vector<Message> turns;
  if (!system.empty() || is_alpaca)
    turns.push_back({"system", system.empty() ? alpaca_preamble(!input.empty()) : system});
  const char* separator = is_alpaca ? alpaca_input_heading : "\n";
  turns.push_back({"user", input.empty() ? instruction : instruction + separator + input});
  return turns;
}

Example TextEncoder::prompt(const Chat& chat) const {
  const std::vector<Message> turns = parts_->marked(chat.turns);
  Example example;
  append_tokens(example,
                parts_->chat_template.exists()
                    ? parts_->files.tokenizer.encode(parts_->chat_template.render(turns, true))
                    : parts_->plain_chat(turns, true).ids,
                false);
  return example;
}

std::string TextEncoder::special_token_in(const std::string& text) const {
  const Tokenizer& tokenizer = parts_->files.tokenizer;
  if (parts_->marked(text).size() == text.size()) return "";
  for (const Token id : tokenizer.encode(text)) {
    const bool is_spelled =
        tokenizer.is_special(id) && text.find(tokenizer.spelling_of(id)) != std::string::npos;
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

std::string TextEncoder::decode(std::span<const Token> ids, bool skips_special) const {
  const std::string text = parts_->files.tokenizer.decode(ids, skips_special);
  return parts_->files.tidies_spaces ? tokenizing::tidied(text) : text;
}

std::optional<Token> TextEncoder::end_token() const { return parts_->files.end_token; }

std::vector<Token> TextEncoder::after_answers() const {
  if (!parts_->chat_template.exists()) return parts_->end;
  return parts_->files.tokenizer.encode(parts_->chat_template.after_last_answer(), true);
}

std::string TextEncoder::template_in_jinja() const {
  const ChatTemplate& chosen = parts_->chat_template;
  return chosen.exists() ? chosen.source()
                         : plain_template_in_jinja(parts_->files, chosen.is_alpaca());
}

const ChatTemplate& TextEncoder::chat_template() const { return parts_->chat_template; }

const TokenizerFiles& TextEncoder::files() const { return parts_->files; }

std::uint64_t TextEncoder::vocabulary_fingerprint() const { return parts_->files.fingerprint; }

std::uint64_t TextEncoder::fingerprint() const {
  const std::string settings =
      fmt::format("{} {} {}", parts_->chat_template.is_alpaca(), parts_->parses_special_tokens,
                  parts_->chat_template.source());
  return XXH3_64bits_withSeed(settings.data(), settings.size(), parts_->files.fingerprint);
}

}  // namespace lockstep
