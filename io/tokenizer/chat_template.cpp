#include "io/tokenizer/chat_template.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/jinja/template.hpp"
#include "io/text/text.hpp"
#include "io/tokenizer/plain_templates.hpp"
#include "io/tokenizer/tokenizer_files.hpp"

namespace lockstep {
namespace {

/// `chat_template` is one template, or a list of named ones.
std::optional<std::string> default_template(const Json& templates) {
  if (templates.is_null()) return std::nullopt;
  if (!templates.is_array()) return templates.get<std::string>();
  for (const Json& named : templates) {
    if (named.at("name") == "default") return named.at("template").get<std::string>();
  }
  throw InputError("chat_template has no entry named default; choose one with --template FILE");
}

/// The bytes of the whole characters that both texts start with.
std::size_t shared_start(std::string_view left, std::string_view right) {
  std::size_t length = std::ranges::mismatch(left, right).in1 - left.begin();
  while (length > 0 && length < left.size() && (left[length] & 0xc0) == 0x80) --length;
  return length;
}

constexpr std::string_view end_pin = "{% set eos_token = ";
constexpr std::string_view clock_pin = "{% set strftime_now = no_clock %}\n";

constexpr std::string_view wrapping_start = "{% set whole_text %}\n";

/// The start of a template that keeps all that `source` writes in a variable.
std::string keeping_its_text(std::string_view source) {
  if (source.ends_with('\n')) source.remove_suffix(1);  // Jinja drops it only at the very end.
  return fmt::format("{}{}{{% endset %}}", wrapping_start, source);
}

std::string_view without_pins(std::string_view source) {
  while (source.starts_with(end_pin) || source.starts_with(clock_pin)) {
    source.remove_prefix(std::min(source.find('\n'), source.size() - 1) + 1);
  }
  return source;
}

}  // namespace

// Jinja drops the line end after a statement.
std::string with_pinned_variables(const std::string& source,
                                  const std::optional<std::string>& end_token, bool has_no_clock) {
  const auto mentions = [&](std::string_view word) {
    return source.find(word) != std::string::npos;
  };
  std::string pins;
  if (end_token && mentions("eos_token"))
    pins = fmt::format("{}{} %}}\n", end_pin, Json(*end_token).dump());
  if (has_no_clock && mentions("strftime_now") && !mentions(clock_pin)) pins += clock_pin;
  return pins.empty() ? source : pins.append(without_mark(source));
}

ChatTemplate::ChatTemplate(const Path& folder, const EncoderSettings& encoding,
                           const TokenizerFiles& files)
    : named_tokens_(files.named_tokens) {
  const auto unless_unreadable = [&](const auto& action) {
    try {
      action();
    } catch (const InputError& error) {
      problem_ = error.what();
    }
  };
  unless_unreadable([&] { read_own(folder, files); });
  if (encoding.names_template()) problem_.clear();
  unless_unreadable([&] { choose(encoding, files); });
}

void ChatTemplate::read_own(const Path& folder, const TokenizerFiles& files) {
  Path path = folder / "chat_template.jinja";
  std::optional<std::string> source;
  if (is_present(path)) {
    source = read_text(path);
  } else {
    path = folder / "tokenizer_config.json";
    source = reading_json(path, [&] { return default_template(files.chat_templates); });
  }
  origin_ = "chat template in " + path.string();
  if (source && source->empty()) throw InputError(origin_ + " is empty");
  own_source_ = with_plain_line_ends(source.value_or(""));
}

void ChatTemplate::choose(const EncoderSettings& encoding, const TokenizerFiles& files) {
  std::string source = own_source_;
  if (!encoding.template_text.empty()) {
    origin_ = "chat template in the token file";
    source = encoding.template_text;
  } else if (encoding.uses_template_file()) {
    origin_ = "chat template in " + encoding.chat_template;
    source = with_plain_line_ends(read_text(encoding.chat_template));
    if (source.empty()) throw InputError(origin_ + " is empty");
  } else if (encoding.chat_template != "auto") {
    is_alpaca_ = encoding.chat_template == "alpaca";
    return;
  }
  // An export holds the template that it was trained with, with what its variables were then.
  const std::string_view own = without_pins(own_source_);
  if (own == source || own.starts_with(keeping_its_text(source))) source = own_source_;
  is_alpaca_ = !source.empty() && source == plain_template_in_jinja(files, true);
  if (source.empty() || is_alpaca_ || source == plain_template_in_jinja(files, false)) return;
  source_ = source;
  template_ = in_context(origin_, [&] { return std::make_shared<jinja::Template>(source_); });
}

std::string ChatTemplate::after_last_answer() const {
  return surroundings(shortest_chat().turns, 1).second;
}

std::string ChatTemplate::prompting_as_it_answers() const {
  const std::vector<Message> chat = shortest_chat().turns;
  const std::string prompt = render(std::span(chat).first(1), true);
  const ChatText whole = finished(chat);
  const std::string head = whole.text.substr(0, whole.answers.at(0).begin);
  const std::size_t shared = shared_start(prompt, head);
  if (shared == prompt.size()) return source_;
  return keeping_its_text(source_) +
         fmt::format(
             "{{% set unlearned = {} %}}{{{{ whole_text[:-(unlearned | length)] + {} if "
             "add_generation_prompt and whole_text.endswith(unlearned) else whole_text }}}}",
             Json(prompt.substr(shared)).dump(), Json(head.substr(shared)).dump());
}

std::string ChatTemplate::render(std::span<const Message> messages,
                                 bool add_generation_prompt) const {
  if (!problem_.empty()) throw InputError(problem_);
  jinja::List turns;
  for (const Message& turn : messages) {
    turns.emplace_back(jinja::Mapping{{"role", turn.role}, {"content", turn.content}});
  }
  jinja::Mapping variables{{"messages", std::move(turns)},
                           {"add_generation_prompt", add_generation_prompt},
                           {"tools", nullptr},
                           {"documents", nullptr}};
  variables.insert(variables.end(), named_tokens_.begin(), named_tokens_.end());
  return in_context(origin_, [&] { return template_->render(variables).text; });
}

void ChatTemplate::refuse_turn(std::size_t turn) const {
  throw InputError(
      fmt::format("{}: a finished chat does not start with the text of its prompt, and the answer "
                  "in turn {} cannot be found in it",
                  origin_, turn + 1));
}

std::pair<std::string, std::string> ChatTemplate::surroundings(std::span<const Message> messages,
                                                               std::size_t turn) const {
  constexpr std::string_view probe = "\uf8f0\uf8f1\uf8f0";  // Characters for private use.
  std::vector<Message> probed(messages.begin(), messages.end());
  probed[turn].content = probe;
  const std::string text = render(probed, false);
  const std::size_t at = text.find(probe);
  if (at == std::string::npos || at != text.rfind(probe)) refuse_turn(turn);
  return {text.substr(0, at), text.substr(at + probe.size())};
}

// An answer is what its turn adds to the prompt. Some templates write a turn differently when it is
// the last, so that the shorter chats are not prefixes; there a stand-in for the content is
// located.
ChatText::Answer ChatTemplate::find_answer(std::span<const Message> messages, std::size_t turn,
                                           const std::string& whole) const {
  ChatText::Answer answer{0, whole.size()};
  // Many templates look at the first message, and fail without one.
  const std::string prompt = turn > 0 ? render(messages.first(turn), true) : "";
  if (turn > 0 && whole.starts_with(prompt)) {
    answer.begin = prompt.size();
  } else {
    std::string head = surroundings(messages, turn).first;
    head.erase(head.find_last_not_of(' ') + 1);  // A space belongs to the word after it.
    if (!whole.starts_with(head)) refuse_turn(turn);
    answer.begin = head.size();
  }
  if (turn + 1 == messages.size()) return answer;

  const std::span<const Message> so_far = messages.first(turn + 1);
  if (const std::string text = render(so_far, false); whole.starts_with(text)) {
    answer.end = text.size();
  } else {
    const std::string tail = surroundings(messages, turn).second;
    if (!whole.ends_with(tail)) refuse_turn(turn);
    answer.end += shared_start(surroundings(so_far, turn).second, tail) - tail.size();
  }
  return answer;
}

ChatText ChatTemplate::finished(std::span<const Message> messages) const {
  ChatText chat{render(messages, false), {}};
  for (std::size_t turn = 0; turn < messages.size(); ++turn) {
    if (messages[turn].role != "assistant") continue;
    const ChatText::Answer answer = find_answer(messages, turn, chat.text);
    const std::size_t earliest = chat.answers.empty() ? 0 : chat.answers.back().end;
    if (answer.begin < earliest || answer.end < answer.begin) refuse_turn(turn);
    chat.answers.push_back(answer);
  }
  return chat;
}

}  // namespace lockstep
