#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace lockstep {

class Fields;

/// Says which field of a record plays which part. No other field is read, whatever its name.
struct ColumnRoles {
  std::string files;  ///< The end of the path of a file or folder; empty for all files.
  std::map<std::string, std::string> fields;  ///< By role.

  /// From `[FILE:]ROLE=FIELD,...`.
  static ColumnRoles parse(std::string_view spelled);
  /// The one that names the file most closely, or else null.
  static std::shared_ptr<const ColumnRoles> for_file(const std::vector<ColumnRoles>& all,
                                                     const std::filesystem::path& file);

  std::string spelled() const;
  bool has(const char* role) const { return fields.contains(role); }
  /// Whether these names include the field that every record needs.
  bool fits(const std::vector<std::string>& names) const;
  /// The same record with the usual names.
  nlohmann::ordered_json apply(const Fields& given, bool needs_response) const;
  /// Those of its fields that the record has.
  std::string describe(const Fields& given) const;

  /// Empty for a role that no field plays.
  std::string field(const char* role) const;
  std::string main_field() const { return field("prompt") + field("text") + field("messages"); }

 private:
  nlohmann::ordered_json with_prompt(const Fields& given, bool needs_response) const;
};

}  // namespace lockstep
