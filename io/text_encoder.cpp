#include "io/text_encoder.hpp"

#include <algorithm>

#include "io/text.hpp"

namespace lockstep {
namespace {

Json read_if_present(const Path& path) {
  return exists(path) ? read_json_object(path) : Json::object();
}

Tokenizer read_tokenizer(const Path& path) {
  if (!exists(path)) {
    throw InputError("text needs a tokenizer, but " + path.string() + " does not exist");
  }
  const Json description = read_json_object(path);
  return reading_json(path, [&] { return Tokenizer(description); });
}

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
      tokenizer_(read_tokenizer(model_folder / "tokenizer.json")),
      settings_(read_if_present(model_folder / "tokenizer_config.json")),
      special_tokens_(jinja::Value::object()),
      template_choice_(std::move(chat_template)) {
  read_special_tokens();
}

void TextEncoder::read_special_tokens() {
  const Json older = read_if_present(folder_ / "special_tokens_map.json");
  reading_json(folder_ / "tokenizer_config.json", [&] {
    for (const char* name : {"bos_token", "eos_token", "unk_token", "pad_token"}) {
      Json token = settings_.value(name, Json());
      if (token.is_null()) token = older.value(name, Json());
      if (token.is_null()) continue;
      special_tokens_[name] = (token.is_object() ? token.at("content") : token).get<std::string>();
    }
    if (!special_tokens_.contains("eos_token")) return;
    const auto spelling = special_tokens_["eos_token"].get<std::string>();
    end_token_ = tokenizer_.id_of(spelling);
    if (!end_token_) throw InputError("eos_token " + spelling + " is not in tokenizer.json");
  });
}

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
    source = reading_json(
        origin, [&] { return default_template(settings_.value("chat_template", Json())); });
  }
  template_origin_ = "chat template in " + origin.string();
  if (source) in_context(template_origin_, [&] { template_.emplace(*source); });
}

std::string TextEncoder::render(const jinja::Value& messages, bool add_generation_prompt) const {
  jinja::Value variables = special_tokens_;
  variables["messages"] = messages;
  variables["add_generation_prompt"] = add_generation_prompt;
  variables["tools"] = variables["documents"] = nullptr;
  return in_context(template_origin_, [&] { return template_->render(variables); });
}

Example TextEncoder::joined(const std::string& prompt, const std::string& whole) const {
  const std::vector<Token> prompt_ids = tokenizer_.encode(prompt);
  Example example{tokenizer_.encode(whole), {}};
  if (std::ranges::mismatch(prompt_ids, example.ids).in1 != prompt_ids.end()) {
    // A token spans the boundary. At inference the model sees the prompt's own tokens, so they
    // stay.
    const std::vector<Token> response_ids = tokenizer_.encode(whole.substr(prompt.size()));
    example.ids = prompt_ids;
    example.ids.insert(example.ids.end(), response_ids.begin(), response_ids.end());
  }
  example.labels = example.ids;
  std::fill_n(example.labels.begin(), prompt_ids.size(), no_target);
  return example;
}

void TextEncoder::add_start_and_end(Example& example, bool start_is_target) const {
  const std::vector<Token>& start = tokenizer_.start_tokens();
  example.ids.insert(example.ids.begin(), start.begin(), start.end());
  example.labels.insert(example.labels.begin(), start.begin(), start.end());
  if (!start_is_target) std::fill_n(example.labels.begin(), start.size(), no_target);

  std::vector<Token> end = tokenizer_.end_tokens();
  if (end_token_ && (end.empty() || end.back() != *end_token_)) end.push_back(*end_token_);
  example.ids.insert(example.ids.end(), end.begin(), end.end());
  example.labels.insert(example.labels.end(), end.begin(), end.end());
}

Example TextEncoder::text(const std::string& text) const {
  Example example{tokenizer_.encode(tokenizer_.as_plain_text(text)), {}};
  example.labels = example.ids;
  add_start_and_end(example, true);
  return example;
}

Example TextEncoder::exchange(const std::string& prompt, const std::string& response) {
  if (!template_loaded_) load_template();
  const std::string question = tokenizer_.as_plain_text(prompt);
  const std::string answer = tokenizer_.as_plain_text(response);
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
