#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "io/records/record_format.hpp"
#include "io/records/record_shape.hpp"
#include "io/text/text_stream.hpp"

namespace lockstep {

/// What the records of one file have in common.
struct RecordFile {
  Path path;
  const char* unit = "line";
  std::vector<std::string> columns = {};  ///< None for JSON.

  std::string place(Index number) const;
};

/// A record that is cut out of its file, and that any thread can parse.
struct RawRecord {
  std::shared_ptr<const RecordFile> file;
  Index number = 0;
  std::vector<std::string> cells;  ///< One for each column, or else the text of a JSON object.
  std::shared_ptr<const ColumnRoles> roles = {};  ///< Null if its fields are known by their names.
  std::vector<std::size_t> empty_texts = {};      ///< The cells that are two quotes and no more.

  std::string place() const { return file->place(number); }
  /// Any other empty cell is null.
  nlohmann::ordered_json parse() const;
};

/// The records of one file in order. Its errors name the file and the line.
class RecordSource {
 public:
  RecordSource() = default;
  RecordSource(const RecordSource&) = delete;
  RecordSource& operator=(const RecordSource&) = delete;
  virtual ~RecordSource() = default;

  virtual std::optional<RawRecord> next() = 0;
  /// How many of the file's bytes have been read.
  virtual Index position() const = 0;

  /// What users should know about how the file was understood.
  std::vector<std::string> notes;
};

/// Whether these are the names of a table's columns.
using HeaderTest = std::function<bool(const std::vector<std::string>&)>;

/// Tells the format from the file's first bytes and the ending of its name.
std::unique_ptr<RecordSource> open_records(const Path& path, const HeaderTest& is_header,
                                           const RecordFormat& format, Purpose purpose);

struct TableHeader {
  std::vector<std::string> names;
  char separator;
  std::size_t end;  ///< In the text that was searched.
  Index title_lines;
  bool is_quoted;
  bool is_spaced;  ///< A space follows every separator, as people type it.
};

/// The first line near the start that passes `is_header` when one of `separators` splits it.
std::optional<TableHeader> find_header(std::string_view start, std::string_view separators,
                                       const HeaderTest& is_header);

std::unique_ptr<RecordSource> table_records(TextStream text, const TableHeader& header,
                                            TsvQuotes quotes);
/// Lines of objects, an array of them, or objects of several lines one after another.
std::unique_ptr<RecordSource> json_records(TextStream text);
std::unique_ptr<RecordSource> text_records(TextStream text, TextUnit unit);

}  // namespace lockstep
