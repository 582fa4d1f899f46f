#include "io/chat/exported_tokenizer.hpp"

#include <algorithm>

#include "io/chat/chat_template.hpp"
#include "io/text/text.hpp"
#include "io/tokenizer/description.hpp"
#include "io/tokenizer/tokenizer_files.hpp"

namespace lockstep {
namespace {

constexpr const char* settings_name = "tokenizer_config.json";
constexpr const char* token_map_name = "special_tokens_map.json";
constexpr const char* processors_template_name = "chat_template.json";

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
    if (!source_.newly_added.empty()) fold_older_files();
    if (use.has_template) write_template();
    pin_variables(changes_end, use.has_template && !encoder_.chat_template().has_date());
    if (changes_end) set_end_token(use.end.value());
    const std::vector<Token> prompt = use.has_template ? shortest_prompt() : std::vector<Token>{};
    // In transformers 4, Gemma's class would obey what `declare_start` writes.
    const bool leaves_gemma_class =
        lacks_start(prompt) && files_.contains("tokenizer.json") && has_class("Gemma");
    if (source_.needs_plain_class || leaves_gemma_class) use_plain_class(use.has_token_types);
    // Beside an adapter there is no config to tell it.
    if (!field_of(settings_, "tokenizer_class").is_string() && source_.usual_class != nullptr) {
      settings_["tokenizer_class"] = source_.usual_class;
    }

    // Unless it is told, transformers 4 puts a space after each special token.
    const bool has_only_pieces = !files_.contains("tokenizer.json") &&
                                 files_.contains("tokenizer.model") &&
                                 source_.stages_of_ranks.is_null();
    if (has_only_pieces && field_of(settings_, "legacy").is_null()) settings_["legacy"] = false;

    // transformers 5 writes a list here, where 4 expects names.
    if (const Json extra = field_of(settings_, "extra_special_tokens"); extra.is_array()) {
      for (const Json& token : extra) settings_["additional_special_tokens"].push_back(token);
      settings_.erase("extra_special_tokens");
    }
    if (!source_.newly_added.empty()) declare_added_tokens();
    if (!description_.empty()) files_["tokenizer.json"] = description_;
    // transformers prefers this file where mistral-common is installed, and then reads no other.
    const bool has_other_template =
        use.has_template &&
        encoder_.template_in_jinja() != encoder_.chat_template().source().own_text;
    if (changes_end || has_other_template || !source_.newly_added.empty())
      files_.erase("tekken.json");
    if (!prompt.empty()) declare_start(prompt);
    if (use.is_beside_phi3) name_class_of_phi4();
    source_.keep_fingerprint(settings_, token_map_, description_);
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
    // A processor reads this file before any other, and a tokenizer never does.
    if (files_.contains(processors_template_name)) set_processors_template(text);
    const bool has_file = files_.contains("chat_template.jinja");
    const bool is_in_settings = !field_of(settings_, "chat_template").is_null();
    if (is_own && !has_file && is_in_settings) return;
    if (!is_own || !has_file) {
      std::erase_if(files_, [](const auto& file) { return file.first.ends_with(".jinja"); });
      files_["chat_template.jinja"] = text;
    }
    if (settings_.contains("chat_template")) settings_["chat_template"] = text;
  }

  /// Null unless the file is there and can be read.
  Json processors_template() const {
    const auto file = files_.find(processors_template_name);
    if (file == files_.end()) return {};
    return field_of(Json::parse(without_mark(file->second), nullptr, false), "chat_template");
  }
  void set_processors_template(const Json& text) {
    if (text != processors_template())
      files_[processors_template_name] = Json{{"chat_template", text}}.dump(2) + "\n";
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
    Json for_processors = processors_template();
    pin(for_processors);
    set_processors_template(for_processors);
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

  bool has_class(const std::string& start_of_name) const {
    return field_of(settings_, "tokenizer_class").dump().starts_with('"' + start_of_name);
  }

  /// Empty if the template refuses so plain a chat.
  std::vector<Token> shortest_prompt() const {
    try {
      return encoder_.prompt({{shortest_chat().turns.front()}}).ids;
    } catch (const InputError&) {
      return {};
    }
  }

  /// Whether the tokenizer starts a text with a token that the template does not write.
  bool lacks_start(const std::vector<Token>& prompt) const {
    const std::vector<Token> start = source_.tokenizer.framing().before_text();
    return !prompt.empty() && !start.empty() && prompt.front() != start.front();
  }

  /// Unless these settings forbid it, llama.cpp puts the start token before every prompt, and with
  /// SentencePiece a space after every special token. The plain class ignores both settings.
  void declare_start(const std::vector<Token>& prompt) {
    if (!has_class("PreTrainedTokenizerFast") || !files_.contains("tokenizer.json")) return;
    if (lacks_start(prompt)) settings_["add_bos_token"] = false;
    const Tokenizer& tokenizer = source_.tokenizer;
    const std::vector<Token> alone = tokenizer.encode("a");
    if (alone.empty() || !tokenizer.spelling_of(alone.front()).starts_with("\u2581")) return;
    const std::string first(tokenizer.spelling_of(prompt.front()));
    std::vector<Token> spaced{prompt.front()};
    spaced.insert(spaced.end(), alone.begin(), alone.end());
    if (tokenizer.is_added(first) && tokenizer.encode(first + "a") != spaced) {
      settings_["add_prefix_space"] = false;
    } else if (field_of(settings_, "add_prefix_space") == false) {
      settings_.erase("add_prefix_space");
    }
  }

  /// llama.cpp's converter wants SentencePiece's file unless it finds this name. Beside such a
  /// config, transformers follows `tokenizer.json` under either.
  void name_class_of_phi4() {
    const bool is_like_phi4 = has_class("PreTrainedTokenizerFast") &&
                              !files_.contains("tokenizer.model") &&
                              source_.tokenizer.is_added("<|endoftext|>");
    if (is_like_phi4) settings_["tokenizer_class"] = "GPT2Tokenizer";
  }

  /// This class follows `tokenizer.json`, so the files must say all that the former one assumed.
  void use_plain_class(bool has_token_types) {
    description_ = source_.description_as_used;
    if (!source_.stages_of_ranks.is_null()) {
      description_ = tokenizing::describe_ranked(source_.tokenizer, source_.stages_of_ranks).dump();
      settings_.erase("auto_map");
      files_.erase("cl100k_base.tiktoken");  // It would come before the description.
    }
    if (has_class("Llama") || has_class("Gemma")) settings_.emplace("padding_side", "left");
    settings_["tokenizer_class"] = "PreTrainedTokenizerFast";
    for (const auto& [role, spelling] : source_.named_tokens) settings_.emplace(role, spelling);
    Json inputs{"input_ids", "attention_mask"};
    if (has_token_types) inputs.push_back("token_type_ids");
    settings_["model_input_names"] = inputs;
    // transformers 4 would apply it to the file's first step, which may be another kind.
    if (!description_.empty()) settings_.erase("add_prefix_space");
  }

  /// Once the settings number the added tokens, transformers reads neither of these files.
  void fold_older_files() {
    // The settings take no options in this form, and the numbered tokens will have them.
    const auto keep_spelling = [](Json& token) {
      if (token.contains("content")) token = field_of(token, "content");
    };
    for (Json& value : token_map_) {
      keep_spelling(value);
      if (value.is_array()) std::for_each(value.begin(), value.end(), keep_spelling);
    }
    if (!settings_.contains("added_tokens_decoder")) settings_.update(token_map_);
    token_map_ = Json::object();
    files_.erase(token_map_name);
    files_.erase("added_tokens.json");
  }

  void declare_added_tokens() {
    const Tokenizer& tokenizer = source_.tokenizer;
    const Json entries = tokenizing::describe_added_tokens(tokenizer);
    Json& by_id = settings_["added_tokens_decoder"] = Json::object();
    for (const Json& entry : entries) (by_id[entry.at("id").dump()] = entry).erase("id");
    for (const std::string& spelling : source_.newly_added) {
      settings_[parsed_tokens_field].push_back(spelling);
      if (!tokenizer.is_special(tokenizer.id_of(spelling).value())) continue;
      Json& listed = settings_["additional_special_tokens"];
      if (std::find(listed.begin(), listed.end(), spelling) == listed.end())
        listed.push_back(spelling);
    }
    // Some programs read only this file. That of a list of ranks has the tokens already.
    if (!files_.contains("tokenizer.json") || !source_.stages_of_ranks.is_null()) return;
    Json description =
        description_.empty() ? object_in("tokenizer.json") : parse_object(description_);
    description["added_tokens"] = entries;
    description_ = description.dump();
  }

  const TextEncoder& encoder_;
  const TokenizerFiles& source_;
  SmallFiles& files_;
  Json settings_;
  Json token_map_;
  std::string description_;  ///< The export's `tokenizer.json`, unless it is the source's.
};

}  // namespace

void export_tokenizer(const TextEncoder& encoder, const TokenizerUse& use, SmallFiles& files) {
  TokenizerExport(encoder, files).apply(use);
}

}  // namespace lockstep
