#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/chat/encoder_settings.hpp"
#include "io/records/column_roles.hpp"
#include "io/sources/data_entry.hpp"

namespace lockstep {

enum class TsvQuotes { detect, as_in_csv, text };

/// How records become examples. An empty field name means the usual one.
struct RecordFormat {
  std::string text_field = {};
  std::string prompt_field = {};
  std::string response_field = {};
  std::string pair_field = {};
  std::string label_field = {};
  TsvQuotes tsv_quotes = TsvQuotes::detect;
  int token_bytes = 0;  ///< In a token file with no header; 0 is to tell from its contents.
  std::int64_t most_records = 0;  ///< Of each file; 0 is all.
  std::vector<ColumnRoles> columns = {};
  EncoderSettings encoding = {};
  TextUnit text_unit = TextUnit::by_ending;
  std::string system = {};       ///< The system turn that every prompt to continue gets.
  bool allows_no_label = false;  ///< Of a record to classify.
};

}  // namespace lockstep
