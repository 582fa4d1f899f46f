#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/chat/text_encoder.hpp"
#include "io/records/record_chat.hpp"
#include "io/records/record_shape.hpp"

namespace lockstep {

/// What a record says, before any tokenizer sees it. Its shape tells which members are set.
struct RecordContent {
  RecordShape shape;
  std::string text = {};
  std::optional<std::string> second = {};  ///< The other text of a pair.
  std::vector<TextEncoder::Segment> segments = {};
  RecordChat conversation = {};
  std::vector<Example> tokens = {};
  std::string label = {};
  std::string left_out_by = {};  ///< The field that says not to learn it, if one does.

  static RecordContent read(const Fields& fields, const RecordFormat& format, Purpose purpose);
};

/// A weight of 0 or a field such as `"train": false`, or else an empty name. Refuses other weights.
std::string field_that_excludes(const Fields& fields, const RecordShape& shape);

}  // namespace lockstep
