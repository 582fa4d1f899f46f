#include "io/tokenizer/exported_tokenizer.hpp"

#include "io/text/text.hpp"
#include "io/tokenizer/chat_template.hpp"
#include "io/tokenizer/tokenizer_files.hpp"

namespace lockstep {
namespace {

constexpr const char* settings_name = "tokenizer_config.json";
constexpr const char* token_map_name = "special_tokens_map.json";

class TokenizerExport {
 public:
  TokenizerExport(const TextEncoder& encoder, SmallFiles& files)
      : encoder_(encoder),
        source_(encoder.files()),
        files_(files),
        settings_(object_in(settings_name)),
        token_map_(object_in(token_map_name)) {}

  void apply(const TokenizerUse& use) {
    const bool changes_end = use.end && use.end != source_.end_token;
    if (use.has_template) write_template();
    pin_variables(changes_end, use.has_template && !encoder_.chat_template().has_date());
    if (changes_end) set_end_token(use.end.value());
    if (source_.needs_plain_class) use_plain_class(use.has_token_types);
    // Beside an adapter there is no config to tell it.
    if (!field_of(settings_, "tokenizer_class").is_string() && source_.usual_class != nullptr) {
      settings_["tokenizer_class"] = source_.usual_class;
    }

    // transformers 5 writes a list here, where 4 expects names.
    if (const Json extra = field_of(settings_, "extra_special_tokens"); extra.is_array()) {
      for (const Json& token : extra) settings_["additional_special_tokens"].push_back(token);
      settings_.erase("extra_special_tokens");
    }
    source_.keep_fingerprint(settings_, token_map_);
    put_if_changed(settings_name, settings_);
    put_if_changed(token_map_name, token_map_);
  }

 private:
  Json object_in(const char* name) const {
    return files_.contains(name) ? parse_object(without_mark(files_.at(name))) : Json::object();
  }
  void put_if_changed(const char* name, const Json& object) {
    if (object != object_in(name)) files_[name] = object.dump(2) + "\n";
  }

  // transformers would take one of the source's other templates for a chat with tools.
  void write_template() {
    const std::string text = encoder_.template_in_jinja();
    if (text.empty()) return;
    const bool is_own = text == encoder_.chat_template().source().own_text;
    if (is_own && !files_.contains("chat_template.jinja")) return;
    if (!is_own) {
      std::erase_if(files_, [](const auto& file) { return file.first.ends_with(".jinja"); });
      files_["chat_template.jinja"] = text;
    }
    if (settings_.contains("chat_template")) settings_["chat_template"] = text;
  }

  void pin_variables(bool changes_end, bool has_no_clock) {
    const auto former = source_.named_tokens.find("eos_token");
    std::optional<std::string> end;
    if (changes_end) end = former == source_.named_tokens.end() ? "" : former->second;
    const auto pin = [&](Json& text) {
      if (text.is_string()) text = with_pinned_variables(text, end, has_no_clock);
    };
    for (auto& [name, text] : files_) {
      if (name.ends_with(".jinja")) text = with_pinned_variables(text, end, has_no_clock);
    }
    if (!settings_.contains("chat_template")) return;
    Json& templates = settings_["chat_template"];
    if (!templates.is_array()) return pin(templates);
    for (Json& named : templates) {
      if (named.contains("template")) pin(named["template"]);
    }
  }

  void set_end_token(Token end) {
    settings_["eos_token"] = source_.tokenizer.spelling_of(end);
    if (token_map_.contains("eos_token")) token_map_["eos_token"] = settings_["eos_token"];
  }

  /// This class follows `tokenizer.json`, so the files must say all that the former one assumed.
  void use_plain_class(bool has_token_types) {
    if (!source_.description_as_used.empty())
      files_["tokenizer.json"] = source_.description_as_used;
    if (field_of(settings_, "tokenizer_class").dump().starts_with("\"Llama")) {
      settings_.emplace("padding_side", "left");
    }
    settings_["tokenizer_class"] = "PreTrainedTokenizerFast";
    for (const auto& [role, spelling] : source_.named_tokens) settings_.emplace(role, spelling);
    Json inputs{"input_ids", "attention_mask"};
    if (has_token_types) inputs.push_back("token_type_ids");
    settings_["model_input_names"] = inputs;
    // transformers 4 would apply it to the file's first step, which may be another kind.
    if (!source_.description_as_used.empty()) settings_.erase("add_prefix_space");
  }

  const TextEncoder& encoder_;
  const TokenizerFiles& source_;
  SmallFiles& files_;
  Json settings_;
  Json token_map_;
};

}  // namespace

void export_tokenizer(const TextEncoder& encoder, const TokenizerUse& use, SmallFiles& files) {
  TokenizerExport(encoder, files).apply(use);
}

}  // namespace lockstep
