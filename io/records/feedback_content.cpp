#include "io/records/feedback_content.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "io/records/token_fields.hpp"
#include "io/records/turn_fields.hpp"
#include "io/text/text.hpp"

namespace lockstep {
namespace {

constexpr const char* empty_answer = "an answer is empty";

float finite_number(const Fields& fields, std::string_view name) {
  const double number = fields.number(name).value_or(NAN);
  if (std::abs(number) <= std::numeric_limits<float>::max()) return static_cast<float>(number);
  fields.refuse_value(name, "a finite number, with a point before its decimals");
}

bool say_the_same(const Message& one, const Message& other) {
  const auto is_same_call = [](const ToolCall& left, const ToolCall& right) {
    return left.name == right.name && left.arguments == right.arguments;
  };
  return one.role == other.role && one.content == other.content &&
         one.reasoning == other.reasoning &&
         std::ranges::equal(one.calls, other.calls, is_same_call);
}

/// The last element of each always belongs to the answer.
template <class Sequence, class Equal = std::ranges::equal_to>
std::size_t size_of_shared_prompt(const Sequence& one, const Sequence& other, Equal equal = {}) {
  const auto shared =
      static_cast<std::size_t>(std::ranges::mismatch(one, other, equal).in1 - one.begin());
  return std::min({shared, one.size() - 1, other.size() - 1});
}

/// As TRL parts two texts: a space belongs to the word after it.
std::size_t bytes_of_shared_prompt(const std::string& one, const std::string& other) {
  std::size_t bytes = size_of_shared_prompt(one, other);
  while (bytes > 0 && (one[bytes] & 0xc0) == 0x80) --bytes;
  return bytes > 0 && one[bytes - 1] == ' ' ? bytes - 1 : bytes;
}

class FeedbackReader {
 public:
  FeedbackReader(const Fields& fields, const RecordShape& shape, Purpose purpose)
      : fields_(fields),
        shape_(shape),
        scores_(purpose == Purpose::reward),
        only_asks_(purpose == Purpose::continue_prompt) {}

  FeedbackContent read() {
    refuse_media(fields_, " (--columns can leave it out)");
    read_value();
    const std::string field = only_asks_ ? "" : field_that_excludes(fields_, shape_);
    if (!field.empty()) result_.left_out = fmt::format("\"{}\": {}", field, fields_.spelled(field));
    add_answer(shape_.second);
    if (is_pair()) add_answer(shape_.rejected);
    if (only_asks_ && result_.answers.empty()) fields_.refuse_value(shape_.second, "an answer");
    if (result_.left_out.empty()) find_prompt();
    if (!result_.left_out.empty()) result_.answers.clear();
    return std::move(result_);
  }

 private:
  using Kind = RecordShape::Kind;

  bool is_pair() const { return !shape_.rejected.empty(); }
  void leave_out(const char* reason) {
    if (result_.left_out.empty() && !only_asks_) result_.left_out = reason;
  }

  void read_value() {
    if (!is_pair()) {
      result_.feedback = scores_ ? Feedback::scores : Feedback::labels;
      result_.value = scores_ ? finite_number(fields_, shape_.label)
                              : static_cast<float>(fields_.flag(shape_.label));
      return;
    }
    result_.feedback = Feedback::pairs;
    if (!only_asks_ && fields_.is_filled("margin"))
      result_.value = finite_number(fields_, "margin");
    if (!scores_ && result_.value != 0)
      fields_.refuse_value("margin",
                           "0, since only --task reward has margins (--columns can leave it out)");
  }

  void add_answer(const std::string& name) {
    // A lone text's second field is another text, and no answer.
    const bool is_lone_text = !is_pair() && shape_.kind == Kind::text;
    const std::string& needed = is_lone_text || name.empty() ? shape_.first : name;
    const OrderedJson& given = fields_.at(needed);
    const bool calls = shape_.is_conversation() && !is_pair() && fields_.is_filled("tool_calls");
    const bool is_beside_chat = shape_.kind == Kind::chat && !is_pair();
    const bool keeps_empty = only_asks_ && shape_.is_conversation() && given.is_string() &&
                             !fields_.is_filled(needed) && !shape_.first.empty();
    if (!calls && !is_beside_chat && !keeps_empty && (!fields_.is_filled(needed) || given == "[]"))
      return leave_out(empty_answer);
    RecordContent& answer = result_.answers.emplace_back(RecordContent{shape_});
    if (shape_.is_conversation()) {
      answer.conversation = chat_with(name);
    } else if (shape_.kind == Kind::tokens) {
      answer.tokens = {name.empty() ? tokens_to_classify(fields_) : ids_with(name)};
    } else {
      answer.text = fields_.text(needed);
      if (is_lone_text && fields_.has_value(name)) answer.second = fields_.text(name);
      if (trimmed(answer.text).empty()) leave_out(empty_answer);
    }
  }

  Example ids_with(const std::string& name) const {
    Example example{shape_.first.empty() ? std::vector<Token>() : fields_.tokens(shape_.first), {}};
    example.labels.assign(example.ids.size(), no_target);
    const std::vector<Token> answer = fields_.tokens(name);
    if (answer.empty()) fields_.refuse_value(name, "at least one token");
    example.ids.insert(example.ids.end(), answer.begin(), answer.end());
    example.labels.insert(example.labels.end(), answer.begin(), answer.end());
    example.first_length = std::ssize(example.ids);
    return example;
  }

  RecordChat chat_with(const std::string& name) {
    RecordShape own = shape_;
    own.second = name;
    if (own.first.empty()) std::swap(own.first, own.second);
    if (is_pair() && own.kind == Kind::chat && !own.second.empty()) {
      const std::vector<Message> asked = read_turns(fields_, own.first, false);
      if (!asked.empty() && asked.back().role == "assistant")
        refuse_field(own.first,
                     fmt::format("it ends with an answer, which \"{}\" cannot follow", name));
    }
    RecordChat read = RecordChat::read(fields_, own, Purpose::predict, false);
    const Message& last = read.chat.turns.back();
    if (!last.is_target()) {
      refuse_field(name.empty() ? own.first : name,
                   "expected it to end with an assistant's turn that is learned");
    }
    if (trimmed(last.content).empty() && last.calls.empty() && last.reasoning.empty())
      leave_out(empty_answer);
    return read;
  }

  void find_prompt() {
    const RecordContent& one = result_.answers.front();
    const RecordContent& other = result_.answers.back();
    std::size_t& size = result_.prompt_size;
    if (shape_.is_conversation()) {
      find_prompt_in_chats(one.conversation.chat.turns, other.conversation.chat.turns);
    } else if (shape_.kind == Kind::text) {
      if (is_pair()) size = bytes_of_shared_prompt(one.text, other.text);
    } else if (shape_.first.empty()) {
      size = size_of_shared_prompt(one.tokens.front().ids, other.tokens.front().ids);
    } else if (!shape_.second.empty()) {
      size = fields_.tokens(shape_.first).size();
    }
    if (size > 0 || scores_ || !result_.left_out.empty()) return;
    fields_.refuse(
        "a prompt, in a field of its own or at the start of both answers (name that "
        "field with --prompt-field)");
  }

  void find_prompt_in_chats(const std::vector<Message>& one, const std::vector<Message>& other) {
    const std::size_t size = result_.prompt_size = size_of_shared_prompt(one, other, say_the_same);
    if (scores_ || (one[size].role == "assistant" && other[size].role == "assistant")) return;
    leave_out("the two chats differ before their answers");
    result_.prompt_size = one.size() - 1;
  }

  const Fields& fields_;
  const RecordShape& shape_;
  bool scores_;
  bool only_asks_;
  FeedbackContent result_;
};

/// The list as it was given, if its entries are turns.
OrderedJson turns_as_given(const OrderedJson& given, const std::vector<Message>& kept,
                           bool drops_answer) {
  OrderedJson turns = given;
  const bool has_roles = given.back().contains("role") || given.back().contains("from");
  if (drops_answer) turns.erase(turns.size() - 1);
  if (!drops_answer || has_roles) return turns;
  turns.clear();
  for (const Message& turn : kept)
    turns.push_back({{"role", turn.role}, {"content", turn.content}});
  return turns;
}

OrderedJson reference_in(const Fields& fields, const std::string& name) {
  if (!fields.is_filled(name)) return {};
  const OrderedJson& given = fields.at(name);
  if (!given.is_structured()) return fields.spelled(name);
  const OrderedJson& turn = given.is_array() ? given.back() : given;
  for (const char* text : {"content", "value"}) {
    if (turn.contains(text) && turn[text].is_string()) return turn[text];
  }
  return {};
}

}  // namespace

FeedbackContent FeedbackContent::read(const Fields& fields, const RecordShape& shape,
                                      Purpose purpose) {
  return FeedbackReader(fields, shape, purpose).read();
}

PromptContent PromptContent::read(const Fields& fields, const RecordShape& shape, bool has_roles) {
  PromptContent content{{shape}, {}, reference_in(fields, shape.second)};
  if (shape.kind == RecordShape::Kind::tokens) {
    content.prompt = content.asked.tokens.emplace_back(Example{fields.tokens(shape.first), {}}).ids;
    return content;
  }
  if (shape.kind == RecordShape::Kind::text) {
    content.prompt = content.asked.text = fields.text(shape.first);
    return content;
  }
  JsonMembers members{{shape.first, fields.at(shape.first)}};
  for (const char* name :
       {"system", "history", "input", "tools", "documents", "chat_template_kwargs"}) {
    if (shape.asks_with(name, has_roles) && fields.is_filled(name))
      members.emplace_back(name, fields.at(name));
  }
  const OrderedJson asking = object_of(std::move(members));
  content.asked.conversation =
      RecordChat::read(Fields(asking), {shape.kind, shape.first}, Purpose::continue_prompt, false);
  std::vector<Message>& turns = content.asked.conversation.chat.turns;
  const bool has_answer = turns.back().role == "assistant";
  if (has_answer) {
    if (turns.size() == 1) throw InputError("expected a turn before the assistant's answer");
    if (content.reference.is_null() && turns.back().is_target())
      content.reference = turns.back().content;
    turns.pop_back();
  }
  content.prompt = content.asked.conversation.chat.needs_template
                       ? turns_as_given(fields.list(shape.first), turns, has_answer)
                       : OrderedJson(turns.back().content);
  return content;
}

}  // namespace lockstep
