#include "io/text_encoder.hpp"

#include <algorithm>

#include "io/text.hpp"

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

}  // namespace

TextEncoder::TextEncoder(const Path& model_folder, std::string chat_template)
    : folder_(model_folder),
      files_(read_tokenizer_files(model_folder)),
      template_choice_(std::move(chat_template)) {}

// Plain text must not depend on a template that it never uses, so this waits for a first prompt.
void TextEncoder::load_template() {
  template_loaded_ = true;
  if (template_choice_ == "none") return;
  Path origin =
      template_choice_ == "auto" ? folder_ / "chat_template.jinja" : Path(template_choice_);
  std::optional<std::string> source;
  if (template_choice_ != "auto" || exists(origin)) {
    source = read_text(origin);
  } else {
    origin = folder_ / "tokenizer_config.json";
    source = reading_json(origin, [&] { return default_template(files_.chat_templates); });
  }
  template_origin_ = "chat template in " + origin.string();
  if (source) in_context(template_origin_, [&] { template_.emplace(*source); });
}

std::string TextEncoder::render(const jinja::Value& messages, bool add_generation_prompt) const {
  jinja::Value variables = files_.named_tokens;
  variables["messages"] = messages;
  variables["add_generation_prompt"] = add_generation_prompt;
  variables["tools"] = variables["documents"] = nullptr;
  return in_context(template_origin_, [&] { return template_->render(variables); });
}

Example TextEncoder::joined(const std::string& prompt, const std::string& whole) const {
  const std::vector<Token> prompt_ids = files_.tokenizer.encode(prompt);
  Example example{files_.tokenizer.encode(whole), {}};
  if (std::ranges::mismatch(prompt_ids, example.ids).in1 != prompt_ids.end()) {
    // A token spans the boundary. At inference the model sees the prompt's own tokens, so they
    // stay.
    const std::vector<Token> response_ids = files_.tokenizer.encode(whole.substr(prompt.size()));
    example.ids = prompt_ids;
    example.ids.insert(example.ids.end(), response_ids.begin(), response_ids.end());
  }
  example.labels = example.ids;
  std::fill_n(example.labels.begin(), prompt_ids.size(), no_target);
  return example;
}

void TextEncoder::add_start_and_end(Example& example, bool start_is_target) const {
  const std::vector<Token>& start = files_.tokenizer.start_tokens();
  example.ids.insert(example.ids.begin(), start.begin(), start.end());
  example.labels.insert(example.labels.begin(), start.begin(), start.end());
  if (!start_is_target) std::fill_n(example.labels.begin(), start.size(), no_target);

  std::vector<Token> end = files_.tokenizer.end_tokens();
  const std::optional<Token>& last = files_.end_token;
  if (last && (end.empty() || end.back() != *last)) end.push_back(*last);
  example.ids.insert(example.ids.end(), end.begin(), end.end());
  example.labels.insert(example.labels.end(), end.begin(), end.end());
}

Example TextEncoder::text(const std::string& text) const {
  Example example{files_.tokenizer.encode(files_.tokenizer.as_plain_text(text)), {}};
  example.labels = example.ids;
  add_start_and_end(example, true);
  return example;
}

Example TextEncoder::exchange(const std::string& prompt, const std::string& response) {
  if (!template_loaded_) load_template();
  const std::string question = files_.tokenizer.as_plain_text(prompt);
  const std::string answer = files_.tokenizer.as_plain_text(response);
  if (!template_) {
    Example example = joined(question, question + answer);
    add_start_and_end(example, false);
    return example;
  }
  // As in transformers, a template writes all special tokens itself.
  jinja::Value messages = jinja::Value::array({{{"role", "user"}, {"content", question}}});
  const std::string before = render(messages, true);
  messages.push_back({{"role", "assistant"}, {"content", answer}});
  const std::string whole = render(messages, false);
  if (!whole.starts_with(before)) {
    throw InputError(template_origin_ +
                     ": a finished chat does not start with the text of its prompt, so the "
                     "response cannot be told from it");
  }
  return joined(before, whole);
}

}  // namespace lockstep
