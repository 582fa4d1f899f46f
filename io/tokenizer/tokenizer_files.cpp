#include "io/tokenizer/tokenizer_files.hpp"

#include <xxhash.h>

#include <charconv>

#include "io/text_encoder.hpp"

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

/// Makes a token of the vocabulary special, as transformers does, and returns its spelling.
std::string declare_special(Tokenizer& tokenizer, const Json& token) {
  auto spelling = (token.is_object() ? token.at("content") : token).get<std::string>();
  const std::optional<Token> id = tokenizer.id_of(spelling);
  if (id) {
    tokenizer.add_token({{"id", *id}, {"content", spelling}, {"special", true}});
  } else if (!spelling.empty()) {
    throw InputError("the special token " + spelling + " is not in tokenizer.json");
  }
  return spelling;
}

void declare_special_tokens(TokenizerFiles& files, const Json& settings) {
  for (const auto& entry : settings.items()) {
    const std::string& name = entry.key();
    const Json& value = entry.value();
    if (name.ends_with("_token") && (value.is_string() || value.is_object())) {
      files.named_tokens[name] = declare_special(files.tokenizer, value);
    } else if (name.ends_with("_special_tokens") && value.is_object()) {
      declare_special_tokens(files, value);
    } else if (name.ends_with("_special_tokens") && value.is_array()) {
      for (const Json& token : value) declare_special(files.tokenizer, token);
    }
  }
}

void add_numbered_tokens(Tokenizer& tokenizer, const Json& by_id) {
  for (const auto& entry : by_id.items()) {
    const std::string& digits = entry.key();
    Token id = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), id).ec != std::errc()) {
      throw InputError("added_tokens_decoder: expected a token id, found " + digits);
    }
    Json token = entry.value();
    token["id"] = id;
    tokenizer.add_token(token);
  }
}

}  // namespace

bool has_tokenizer(const Path& model_folder) { return exists(model_folder / "tokenizer.json"); }

TokenizerFiles read_tokenizer_files(const Path& model_folder) {
  TokenizerFiles files{read_tokenizer(model_folder / "tokenizer.json")};
  const Path settings_path = model_folder / "tokenizer_config.json";
  Json settings = read_if_present(settings_path);
  // transformers reads the older file only without this key, and then lets it win.
  const char* numbered = "added_tokens_decoder";
  if (!settings.contains(numbered)) {
    settings.update(read_if_present(model_folder / "special_tokens_map.json"));
  }
  reading_json(settings_path, [&] {
    add_numbered_tokens(files.tokenizer, settings.value(numbered, Json::object()));
    declare_special_tokens(files, settings);
  });
  if (const auto end = files.named_tokens.find("eos_token"); end != files.named_tokens.end()) {
    files.end_token = files.tokenizer.id_of(end->second);
  }
  files.chat_templates = settings.value("chat_template", Json());
  settings.erase("chat_template");
  const std::string all = read_bytes(model_folder / "tokenizer.json") + settings.dump();
  files.fingerprint = XXH3_64bits(all.data(), all.size());
  return files;
}

}  // namespace lockstep
