#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "io/text/json.hpp"
#include "io/tokenizer/tokenizer.hpp"

namespace lockstep {

/// In `tokenizer_config.json`: the spellings that `--add-tokens` made tokens in users' text too.
inline constexpr const char* parsed_tokens_field = "lockstep_added_tokens";

/// What the tokenizer's files in a model folder say between them.
struct TokenizerFiles {
  Tokenizer tokenizer;
  /// Spellings by role, such as `eos_token`; templates see them as variables.
  std::map<std::string, std::string> named_tokens = {};
  std::optional<Token> end_token = {};
  Json chat_templates = {};
  /// Whether decoded text loses the spaces before punctuation.
  bool tidies_spaces = false;
  /// Of everything but the templates.
  std::uint64_t fingerprint = 0;
  /// Whether a version of transformers lacks the tokenizer's class, or would get other ids from it.
  bool needs_plain_class = false;
  const char* usual_class = nullptr;     ///< Its family's.
  std::string description_as_used = {};  ///< `tokenizer.json`, if its class changes it.
  /// Null unless the vocabulary is a list of ranks; else the stages around it.
  Json stages_of_ranks = {};
  std::uint64_t vocabulary_hash = 0;   ///< Of the vocabulary's own files.
  std::string added_tokens_file = {};  ///< `added_tokens.json`, if it counts.
  std::uint64_t seal = 0;              ///< Of all those, and of the settings.
  Index own_size = 0;  ///< The tokenizer's size without the tokens that the user adds.
  /// Those of the user's tokens that the files do not have under `parsed_tokens_field` yet.
  std::vector<std::string> newly_added = {};

  /// The tokens that close a text.
  std::vector<Token> after_text() const;
  /// Lets edited copies of `tokenizer_config.json` and `special_tokens_map.json` keep this
  /// fingerprint until they are edited again, so that token files still serve an export.
  /// `description` is the export's `tokenizer.json`, or empty if it keeps the vocabulary's files.
  void keep_fingerprint(Json& settings, const Json& token_map, std::string_view description) const;
};

/// Like `has_tokenizer`, for the formats that release 0.1 read.
bool had_tokenizer_in_first_release(const Path& folder);

/// An adapter's tokenizer belongs to the `config.json` in another folder.
TokenizerFiles read_tokenizer_files(const Path& folder, const Path& model_folder = {},
                                    const std::vector<std::string>& added_tokens = {});

}  // namespace lockstep
