#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "io/chat/chat.hpp"
#include "io/chat/template_source.hpp"
#include "io/jinja/template.hpp"

namespace lockstep {

/// The Jinja template that `--template` chooses, if it chooses one.
class ChatTemplate {
 public:
  /// A template that cannot be read is refused on its first use, since plain text never uses it.
  ChatTemplate(const Path& folder, const EncoderSettings& encoding, const TokenizerFiles& files);

  bool exists() const { return template_.has_value() || !source_.problem.empty(); }
  const TemplateSource& source() const { return source_; }
  bool mentions(std::string_view variable) const {
    return template_ && template_->mentions(variable);
  }
  bool has_generation_blocks() const { return template_ && template_->has_generation_blocks(); }
  bool has_date() const { return date_.has_value(); }
  bool writes_calls() const { return call_form_.has_value(); }

  /// What it gets beside the turns. Refuses a variable of the chat that it never reads.
  jinja::Mapping variables_of(const Chat& chat) const;
  jinja::Rendering render(std::span<const Message> turns, jinja::Mapping variables,
                          bool add_generation_prompt) const;

  struct Surroundings {
    std::string before;
    std::string after;
  };
  /// Of a stand-in for all that one turn says; none unless that is written exactly once.
  std::optional<Surroundings> around(std::span<const Message> turns, std::size_t turn,
                                     const jinja::Mapping& variables,
                                     bool add_generation_prompt = false) const;
  [[noreturn]] void refuse(const std::string& reason) const;

 private:
  /// Templates differ in how they want a turn with calls.
  struct CallForm {
    bool has_null_content = false;  ///< In place of an empty one.
    bool has_arguments_as_text = false;
  };

  void require_read_arguments(const EncoderSettings& encoding) const;
  bool writes(const Message& answer, std::string_view sought) const;
  void find_forms();
  jinja::Value value_of(const Message& turn) const;

  std::map<std::string, std::string> named_tokens_;
  std::optional<std::chrono::year_month_day> date_;
  TemplateSource source_;
  std::optional<jinja::Template> template_;
  std::optional<CallForm> call_form_;
  const char* reasoning_name_ = nullptr;
};

}  // namespace lockstep
