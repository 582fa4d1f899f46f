#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "io/data/column_roles.hpp"

namespace lockstep {

enum class TsvQuotes { detect, as_in_csv, text };

/// How records become examples. An empty field name means the usual one.
struct RecordFormat {
  std::string text_field = {};
  std::string prompt_field = {};
  std::string response_field = {};
  std::string chat_template = "auto";  ///< "auto", "none", "alpaca" or a file.
  std::string pair_field = {};
  std::string label_field = {};
  bool parses_special_tokens = false;
  TsvQuotes tsv_quotes = TsvQuotes::detect;
  int token_bytes = 0;  ///< In a token file with no header; 0 is to tell from its contents.
  std::int64_t most_records = 0;  ///< Of each file; 0 is all.
  std::vector<ColumnRoles> columns = {};
  std::filesystem::path tokenizer_folder = {};  ///< An adapter's, if it brings a tokenizer.
  std::string template_text = {};               ///< From a token file; it replaces `chat_template`.

  std::filesystem::path tokenizer_in(const std::filesystem::path& model_folder) const {
    return tokenizer_folder.empty() ? model_folder : tokenizer_folder;
  }

  bool names_template() const { return chat_template != "auto" || !template_text.empty(); }
  bool uses_template_file() const {
    return chat_template != "auto" && chat_template != "none" && chat_template != "alpaca";
  }
};

}  // namespace lockstep
