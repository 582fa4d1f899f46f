#include "io/data/records.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/text/ordered_json.hpp"
#include "io/text/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t searched_for_header = std::size_t{1} << 20;

class PlainLines : public RecordSource {
 public:
  explicit PlainLines(TextStream text)
      : text_(std::move(text)),
        file_(std::make_shared<RecordFile>(RecordFile{text_.path(), "line", {"text"}})) {}

  std::optional<RawRecord> next() override {
    const auto line = text_.next_line();
    if (!line) return std::nullopt;
    require_utf8(line->text, text_.path(), line->number);
    if (line->text.find('\0') != std::string_view::npos) {
      throw InputError(file_->place(line->number) + ": expected text, found a zero byte");
    }
    return RawRecord{file_, line->number, {std::string(line->text)}};
  }
  Index position() const override { return text_.position(); }

 private:
  TextStream text_;
  std::shared_ptr<const RecordFile> file_;
};

bool is_parquet(const Path& path) {
  std::error_code unreadable;
  if (!is_regular_file(path, unreadable)) return false;  // A pipe can be read only once.
  std::string start;
  File::open(path).read_more(5, start);
  return start == "PAR1\x15" || (start.starts_with("PAR1") && path.extension() == ".parquet");
}

/// Data sets come in these too, so the error says how to get them into a format that is read.
void refuse_other_formats(const Path& path, std::string_view start) {
  using namespace std::string_view_literals;
  for (const auto& [magic, format] :
       {std::pair{"PAR1\x15"sv, "Parquet data, which must be a plain file"},
        {"PK\3\4", "a ZIP archive or a spreadsheet; unpack it, or save it as CSV"},
        {"\3757zXZ", "xz data; unpack it, or use gzip or zstd"},
        {"BZh91AY", "bzip2 data; unpack it, or use gzip or zstd"},
        {"ARROW1\0"sv, "an Arrow file; save it as Parquet or JSON lines"},
        {"\xff\xff\xff\xff", "an Arrow stream; save it as Parquet or JSON lines"}}) {
    if (!start.starts_with(magic)) continue;
    throw InputError(fmt::format("{}: expected text, found {}", path.string(), format));
  }
}

std::string ending_of(Path path) {
  const std::string ending = in_lower_case(path.extension().string());
  const bool is_packed = ending == ".gz" || ending == ".zst" || ending == ".zstd";
  return is_packed ? ending_of(path.replace_extension()) : ending;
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
  return object_of(std::move(fields));
}

std::unique_ptr<RecordSource> open_records(const Path& path, const HeaderTest& is_header,
                                           const RecordFormat& format, Purpose) {
  const TsvQuotes quotes = format.tsv_quotes;
  if (is_parquet(path)) return parquet_records(path);
  TextStream text(path);
  const std::string_view start = text.peek(searched_for_header).substr(0, searched_for_header);
  refuse_other_formats(path, start);
  const std::string_view content = trimmed(start);
  const std::string ending = ending_of(path);
  const bool is_prose = ending == ".txt" || ending == ".text" || ending == ".raw";
  const bool is_table = ending == ".csv" || ending == ".tsv" || ending == ".tab";
  const bool has_bracket = content.starts_with('{') || content.starts_with('[');
  if (starts_like_json(content) || ending.ends_with("json") || ending == ".jsonl" ||
      (!is_prose && !is_table && (has_bracket || content.empty()))) {
    return json_records(std::move(text));
  }
  if (is_prose || content.empty()) {
    const auto header = find_header(start, "\t", [&](const std::vector<std::string>& names) {
      return names.size() > 1 && is_header(names);
    });
    if (header) return table_records(std::move(text), *header, quotes);
    return std::make_unique<PlainLines>(std::move(text));
  }
  const std::string_view separators = ending == ".csv" ? ",;\t|" : "\t,;|";
  auto header = find_header(start, separators, is_header);
  if (!header && is_table) header = likeliest_header(start, separators);
  if (header) return table_records(std::move(text), *header, quotes);
  throw InputError(fmt::format(
      "{}: expected JSON, a table with a header, or a name that ends in .txt, .npy or .bin, "
      "found: {:.60}",
      path.string(), printable(content.substr(0, 60))));
}

}  // namespace lockstep
