#include "io/records/records.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/records/arrow_records.hpp"
#include "io/records/class_columns.hpp"
#include "io/sources/data_file_names.hpp"
#include "io/text/ordered_json.hpp"
#include "io/text/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t searched_for_header = std::size_t{1} << 20;

/// Data sets come in these too, so the error says how to get them into a format that is read.
void refuse_other_formats(const Path& path, std::string_view start) {
  using namespace std::string_view_literals;
  for (const auto& [magic, format] :
       {std::pair{"PAR1\x15"sv, "Parquet data, which must be a plain file"},
        {"PK\3\4", "a ZIP archive or a spreadsheet; unpack it, or save it as CSV"},
        {"\3757zXZ", "xz data; unpack it, or use gzip or zstd"},
        {"BZh91AY", "bzip2 data; unpack it, or use gzip or zstd"},
        {"ARROW1\0"sv, "Arrow data, which must be a plain file"},
        {"\xff\xff\xff\xff", "Arrow data, which must be a plain file"}}) {
    if (!start.starts_with(magic)) continue;
    throw InputError(fmt::format("{}: expected text, found {}", path.string(), format));
  }
}

/// Prose may start with a bracket too.
bool starts_like_json(std::string_view text) {
  if (text.starts_with('[')) text = trimmed(text.substr(1));
  return text.starts_with('{') && trimmed(text.substr(1)).starts_with('"');
}

/// With no line of the right names, the likeliest header serves to list the wrong ones.
std::optional<TableHeader> likeliest_header(std::string_view start, std::string_view separators) {
  const auto has = [](Index count) {
    return [=](const std::vector<std::string>& names) {
      return std::ssize(names) - std::ranges::count(names, "") >= count;
    };
  };
  const auto header = find_header(start, separators, has(2));
  return header ? header : find_header(start, separators, has(1));
}

std::unique_ptr<RecordSource> open_text_file(const Path& path, const HeaderTest& is_header,
                                             const RecordFormat& format) {
  const TsvQuotes quotes = format.tsv_quotes;
  TextStream text(path);
  const std::string_view start = text.peek(searched_for_header).substr(0, searched_for_header);
  refuse_other_formats(path, start);
  const std::string_view content = trimmed(start);
  const std::string ending = ending_of(path);
  const bool is_prose = ending == ".txt" || ending == ".text" || ending == ".raw";
  const bool is_table = ending == ".csv" || ending == ".tsv" || ending == ".tab";
  const bool is_json = ending.ends_with("json") || ending == ".jsonl";
  // A document may start with a bracket or hold a table, so its contents are not asked.
  if (format.text_unit != TextUnit::by_ending && !is_json && !is_table) {
    return text_records(std::move(text), format.text_unit);
  }
  if (is_markdown(path) && !format.encoding.follows_first_release) {
    return text_records(std::move(text), TextUnit::file);
  }
  const bool has_bracket = content.starts_with('{') || content.starts_with('[');
  if (starts_like_json(content) || is_json ||
      (!is_prose && !is_table && (has_bracket || content.empty()))) {
    return json_records(std::move(text));
  }
  if (is_prose || content.empty()) {
    const auto header = find_header(start, "\t", [&](const std::vector<std::string>& names) {
      return names.size() > 1 && is_header(names);
    });
    if (header) return table_records(std::move(text), *header, quotes);
    return text_records(std::move(text), TextUnit::line);
  }
  const std::string_view separators = ending == ".csv" ? ",;\t|" : "\t,;|";
  auto header = find_header(start, separators, is_header);
  if (!header && is_table) header = likeliest_header(start, separators);
  if (header) return table_records(std::move(text), *header, quotes);
  throw InputError(fmt::format(
      "{}: expected JSON, a table with a header, or a name that ends in .txt, .md, .npy or .bin "
      "(--text-unit reads any file as text), found: {:.60}",
      path.string(), printable(content.substr(0, 60))));
}

}  // namespace

std::string RecordFile::place(Index number) const {
  return fmt::format("{} {} {}", path.string(), unit, number);
}

OrderedJson RawRecord::parse() const {
  if (file->columns.empty()) {
    require_utf8(cells.front(), file->path, number);
    return in_context(place(), [&] { return parse_ordered_object(cells.front(), number); });
  }
  JsonMembers fields;
  fields.reserve(cells.size());
  for (std::size_t i = 0; i < cells.size(); ++i) {
    fields.emplace_back(file->columns[i], cells[i].empty() ? OrderedJson() : OrderedJson(cells[i]));
  }
  for (const std::size_t i : empty_texts) fields[i].second = "";
  return object_of(std::move(fields));
}

std::unique_ptr<RecordSource> open_records(const Path& path, const HeaderTest& is_header,
                                           const RecordFormat& format, Purpose purpose) {
  auto all =
      is_arrow_file(path) ? arrow_records(path, format) : open_text_file(path, is_header, format);
  return purpose == Purpose::classify ? labelled_records(std::move(all), path, format)
                                      : std::move(all);
}

}  // namespace lockstep
