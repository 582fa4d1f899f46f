#include "io/tokenizer/tokenizer_files.hpp"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "io/text/text.hpp"
#include "io/tokenizer/families.hpp"
#include "io/tokenizer/file_names.hpp"
#include "io/tokenizer/steps.hpp"
#include "io/tokenizer/tekken.hpp"
#include "io/tokenizer/vocabulary_lists.hpp"

namespace lockstep::tokenizing {
namespace {

const char* vocabulary_file_in(const Path& folder) {
  const auto* found = std::ranges::find_if(
      vocabulary_files, [&](const char* name) { return is_present(folder / name); });
  return found == vocabulary_files.end() ? nullptr : *found;
}

std::string spelling_in(const Json& token) {
  return (token.is_object() ? token.at("content") : token).get<std::string>();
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

void declare_special_tokens(TokenizerFiles& files, const Json& settings) {
  const auto declare = [&](const Json& token) {
    files.tokenizer.make_special(token.is_object() ? token : Json{{"content", token}});
  };
  for (const auto& entry : settings.items()) {
    const std::string& name = entry.key();
    const Json& value = entry.value();
    if (name.ends_with("_token") && (value.is_string() || value.is_object())) {
      declare(value);
      files.named_tokens[name] = spelling_in(value);
    } else if (name.ends_with("_special_tokens") && value.is_object()) {
      declare_special_tokens(files, value);
    } else if (name.ends_with("_special_tokens") && value.is_array()) {
      for (const Json& token : value) declare(token);
    }
  }
}

constexpr const char* numbered_tokens = "added_tokens_decoder";
constexpr const char* kept_fingerprint = "lockstep_fingerprint";

std::uint64_t hash_after(std::uint64_t hash, std::string_view bytes) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash);
}

// transformers reads the older file only without numbered tokens, and then lets it win.
Json effective_settings(Json settings, const Json& token_map) {
  if (!settings.contains(numbered_tokens)) settings.update(token_map);
  settings.erase("chat_template");
  settings.erase(kept_fingerprint);
  return settings;
}

std::uint64_t seal_of(std::uint64_t vocabulary_hash, const std::string& added_tokens_file,
                      const std::string& settings) {
  if (!added_tokens_file.empty()) vocabulary_hash = hash_after(vocabulary_hash, added_tokens_file);
  return hash_after(vocabulary_hash, settings);
}

/// Tokens that an export has from the same option change nothing, not even the fingerprint.
void add_users_tokens(TokenizerFiles& files, const std::vector<std::string>& spellings) {
  Tokenizer& tokenizer = files.tokenizer;
  files.own_size = tokenizer.size();
  for (const std::string& spelling : spellings) {
    if (tokenizer.is_parsed(tokenizer.id_of(spelling).value_or(-1))) continue;
    in_context("--add-tokens", [&] { tokenizer.add_parsed(spelling); });
    files.newly_added.push_back(spelling);
    files.fingerprint = hash_after(files.fingerprint, spelling);
  }
  // The classes that read a list of ranks have their special tokens in their code.
  if (!files.newly_added.empty() && !files.stages_of_ranks.is_null())
    files.needs_plain_class = true;
}

/// Reads a folder in the order of transformers.
class FolderReader {
 public:
  FolderReader(const Path& folder, const Path& model_folder)
      : folder_(folder),
        settings_path_(folder / "tokenizer_config.json"),
        settings_(object_if_present(settings_path_)),
        config_(object_if_present(model_folder / "config.json")),
        family_(family_of(settings_, config_)) {}

  TokenizerFiles read(const std::string& vocabulary_file) {
    const bool is_older = !settings_.contains(numbered_tokens);
    Json templates = field_of(settings_, "chat_template");
    const Json kept = field_of(settings_, kept_fingerprint);
    settings_ = effective_settings(
        settings_, is_older ? object_if_present(folder_ / "special_tokens_map.json") : Json());
    const std::string counted_settings = settings_.dump();
    fingerprint_ = hash_after(0, counted_settings);

    TokenizerFiles files{read_vocabulary(vocabulary_file)};
    files.chat_templates = std::move(templates);
    files.vocabulary_hash = vocabulary_hash_;
    if (is_older) read_added_tokens(files);
    reading_json(settings_path_, [&] {
      add_numbered_tokens(files.tokenizer, settings_.value(numbered_tokens, Json::object()));
      const Json usual = usual_special_tokens(family_);
      for (const auto& token : usual.items()) {
        if (files.tokenizer.id_of(spelling_in(token.value()))) {
          settings_.emplace(token.key(), token.value());
        }
      }
      declare_special_tokens(files, settings_);
      for (const Json& spelling : field_of(settings_, parsed_tokens_field)) {
        files.tokenizer.add_parsed(spelling.get<std::string>());
      }
      Json ids = Json::object();
      for (const auto& [role, spelling] : files.named_tokens) {
        if (const auto id = files.tokenizer.id_of(spelling)) ids[role] = *id;
      }
      if (ids.contains("eos_token")) files.end_token = ids["eos_token"].get<Token>();
      if (vocabulary_file != "tokenizer.json") {
        files.tokenizer.set_post_processor(usual_post_processor(family_, settings_, ids));
      }
    });
    files.tidies_spaces = is_wordpiece_ && settings_["clean_up_tokenization_spaces"] == true;
    files.seal = seal_of(files.vocabulary_hash, files.added_tokens_file, counted_settings);
    const bool keeps_another = field_of(kept, "while") == std::to_string(files.seal);
    files.fingerprint = fingerprint_;
    if (keeps_another) {
      const std::string digits =
          reading_json(settings_path_, [&] { return kept.at("is").get<std::string>(); });
      std::from_chars(digits.data(), digits.data() + digits.size(), files.fingerprint);
    }
    files.usual_class = class_of(family_);
    files.needs_plain_class = needs_plain_class_;
    files.stages_of_ranks = std::move(stages_of_ranks_);
    files.description_as_used = std::move(as_used_);
    return files;
  }

 private:
  static Json object_if_present(const Path& path) {
    return is_present(path) ? read_json_object(path) : Json::object();
  }

  void count(std::string_view contents) {
    fingerprint_ = hash_after(fingerprint_, contents);
    vocabulary_hash_ = hash_after(vocabulary_hash_, contents);
  }

  /// Runs `parse` on the text of a file, and names the file in its errors.
  template <class Parse>
  std::invoke_result_t<Parse, std::string> parse_file(const std::string& name, const Parse& parse) {
    const std::string text = read_text(folder_ / name);
    count(text);
    return reading_json(folder_ / name, [&] { return parse(text); });
  }

  template <class Describe>
  Json from_settings(const Describe& describe) const {
    return reading_json(settings_path_, describe);
  }

  Tokenizer read_vocabulary(const std::string& name) {
    const std::string contents = read_bytes(folder_ / name);
    if (contents.starts_with("version https://git-lfs")) {
      throw InputError((folder_ / name).string() +
                       " is a Git LFS pointer; fetch the file with git lfs pull");
    }
    if (name == "tokenizer.json") return read_description();
    if (name == "vocab.json") return read_vocabulary_and_merges();
    if (name == "vocab.txt") return read_word_list();
    if (name == "tekken.json") return read_tekken();
    // Llama 3's tiktoken file has SentencePiece's name, whose own files start with field 1.
    if (name == "tokenizer.model" && contents.starts_with('\n')) return read_pieces(contents);
    return read_ranks(name);
  }

  Tokenizer read_description() {
    return parse_file("tokenizer.json", [&](const std::string& text) {
      Json description = parse_object(text);
      const auto first_steps = [&] {
        return std::pair(field_of(description, "normalizer"),
                         field_of(description, "pre_tokenizer"));
      };
      const auto as_written = first_steps();
      const Json decoder = field_of(description, "decoder");
      override_description(description, family_, settings_, config_);
      if (family_ == Family::llama && first_steps() != as_written) {
        Json as_used = description;
        as_used["decoder"] = decoder;
        as_used_ = as_used.dump();
      }
      needs_plain_class_ = !as_used_.empty() || depends_on_version(description, family_, settings_);
      is_wordpiece_ = !description.at("model").contains("merges");
      return Tokenizer(description);
    });
  }

  Tokenizer read_vocabulary_and_merges() {
    if (family_ == Family::other) family_ = Family::gpt2;
    Json description = from_settings([&] { return byte_level_stages(family_, settings_); });
    Json& model = description["model"];
    model["vocab"] = parse_file("vocab.json", [](const auto& text) { return parse_object(text); });
    model["merges"] = parse_file(
        "merges.txt", [&](const std::string& text) { return parse_merges(text, model["vocab"]); });
    return reading_json(folder_ / "vocab.json", [&] { return Tokenizer(description); });
  }

  Tokenizer read_word_list() {
    family_ = Family::bert;
    is_wordpiece_ = true;
    Json description = from_settings([&] { return bert_stages(settings_); });
    return parse_file("vocab.txt", [&](const std::string& text) {
      description["model"] = {
          {"type", "WordPiece"},
          {"unk_token", spelling_in(settings_.value("unk_token", Json("[UNK]")))},
          {"vocab", parse_word_list(text)}};
      return Tokenizer(description);
    });
  }

  Tokenizer read_pieces(const std::string& contents) {
    count(contents);
    if (family_ != Family::gemma) family_ = Family::llama;
    Json description = from_settings([&] { return metaspace_stages(family_, settings_); });
    const Piece::Prefix prefix = prefix_of(std::exchange(description["pre_tokenizer"], nullptr));
    return reading_json(folder_ / "tokenizer.model", [&] {
      return Tokenizer(description, read_sentencepiece(contents, prefix));
    });
  }

  Tokenizer read_ranks(const std::string& name) {
    const bool is_qwen = name == "qwen.tiktoken";
    if (name == "cl100k_base.tiktoken") family_ = Family::phi3_small;
    if (is_qwen) family_ = Family::qwen2;
    needs_plain_class_ = is_qwen;
    return parse_file(name, [&](const std::string& text) {
      Vocabulary ranks = parse_ranks(text);
      Json description = stages_of_ranks_ =
          is_qwen ? byte_level_stages(family_, Json::object()) : tiktoken_stages(family_);
      if (is_qwen) description["added_tokens"] = qwen_tokens(ranks.next_id());
      if (family_ == Family::phi3_small) {
        // In a scaled-down model they follow its own, shorter vocabulary.
        constexpr Index usual_first = 100256;
        const bool is_small = config_.value("vocab_size", usual_first + 1) <= usual_first;
        description["added_tokens"] = phi3_small_tokens(is_small ? std::ssize(ranks) : usual_first);
      }
      return Tokenizer(description, ranked_bpe(std::move(ranks)));
    });
  }

  Tokenizer read_tekken() {
    family_ = Family::tekken;
    needs_plain_class_ = true;
    return parse_file("tekken.json", [&](const std::string& text) {
      Tekken tekken = Tekken::parse(text);
      Json description = stages_of_ranks_ = words_then_bytes(tekken.pattern, false);
      description["added_tokens"] = std::move(tekken.special_tokens);
      return Tokenizer(description, ranked_bpe(std::move(tekken.ranks)));
    });
  }

  void read_added_tokens(TokenizerFiles& files) {
    Tokenizer& tokenizer = files.tokenizer;
    if (!is_present(folder_ / "added_tokens.json")) return;
    parse_file("added_tokens.json", [&](const std::string& text) {
      const Json ids = parse_object(text);
      files.added_tokens_file = text;
      for (const auto& token : ids.items()) {
        if (tokenizer.is_added(token.key())) continue;
        const bool special = is_declared_special(token.key());
        tokenizer.add_token(
            {{"content", token.key()}, {"id", token.value()}, {"special", special}});
      }
    });
  }

  bool is_declared_special(const std::string& spelling) const {
    const auto names_it = [&](const Json& token) {
      return token == spelling || (token.is_object() && token.value("content", Json()) == spelling);
    };
    return std::any_of(settings_.begin(), settings_.end(), [&](const Json& value) {
      return names_it(value) ||
             (value.is_array() && std::any_of(value.begin(), value.end(), names_it));
    });
  }

  Path folder_;
  Path settings_path_;
  Json settings_;
  Json config_;
  Family family_;
  bool is_wordpiece_ = false;
  std::uint64_t fingerprint_ = 0;
  std::uint64_t vocabulary_hash_ = 0;
  bool needs_plain_class_ = false;
  std::string as_used_;
  Json stages_of_ranks_;
};

}  // namespace
}  // namespace lockstep::tokenizing

namespace lockstep {

bool has_tokenizer(const Path& model_folder) {
  return tokenizing::vocabulary_file_in(model_folder) != nullptr;
}

bool had_tokenizer_in_first_release(const Path& folder) {
  const char* name = tokenizing::vocabulary_file_in(folder);
  return name != nullptr && name != std::string_view("tekken.json") &&
         name != std::string_view("qwen.tiktoken");
}

std::vector<Token> TokenizerFiles::after_text() const {
  std::vector<Token> ids = tokenizer.framing().after_text();
  if (end_token && (ids.empty() || ids.back() != *end_token)) ids.push_back(*end_token);
  return ids;
}

// As text, since some readers of JSON round large numbers.
void TokenizerFiles::keep_fingerprint(Json& settings, const Json& token_map,
                                      std::string_view description) const {
  const std::uint64_t edited = tokenizing::seal_of(
      description.empty() ? vocabulary_hash : tokenizing::hash_after(0, description),
      settings.contains(tokenizing::numbered_tokens) ? "" : added_tokens_file,
      tokenizing::effective_settings(settings, token_map).dump());
  if (edited == seal) return;
  settings[tokenizing::kept_fingerprint] = {{"is", std::to_string(fingerprint)},
                                            {"while", std::to_string(edited)}};
}

TokenizerFiles read_tokenizer_files(const Path& folder, const Path& model_folder,
                                    const std::vector<std::string>& added_tokens) {
  const char* name = tokenizing::vocabulary_file_in(folder);
  if (name == nullptr) {
    throw InputError(
        fmt::format("text needs a tokenizer, but {} does not exist, nor any of {}",
                    (folder / "tokenizer.json").string(),
                    "tokenizer.model, vocab.json, vocab.txt, tekken.json or a tiktoken file"));
  }
  TokenizerFiles files =
      tokenizing::FolderReader(folder, model_folder.empty() ? folder : model_folder).read(name);
  tokenizing::add_users_tokens(files, added_tokens);
  return files;
}

}  // namespace lockstep
