#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

#include "io/system/file.hpp"
#include "model/core/errors.hpp"

namespace lockstep {

using Json = nlohmann::json;
/// Keeps the order of an object's fields, in which a template writes them.
using OrderedJson = nlohmann::ordered_json;

/// Broken text and absurd nesting are input errors. The text starts at `first_line` of its file.
Json parse_json(std::string_view text, Index first_line = 1);
Json parse_object(std::string_view text, Index first_line = 1);
Json read_json_object(const Path& path);

/// Unlike the library's own conversion, it refuses a fraction or a number out of range.
Index whole_number(const Json& value);

/// Null unless `object` is an object that has the field.
Json field_of(const Json& object, const std::string& name);

/// With every text and name made `printable`.
Json with_printable_text(Json value);

/// A value, shortened for an error message.
std::string excerpt(const Json& value);

/// The library's message without its prefix of codes.
std::string explain(const Json::exception& error);

/// Runs `read`, and makes a missing or mistyped JSON field an input error about `path`.
template <class Read>
auto reading_json(const Path& path, const Read& read) {
  return in_context(path.string(), [&] {
    try {
      return read();
    } catch (const Json::exception& error) {
      throw InputError(explain(error));
    }
  });
}

}  // namespace lockstep
