#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "io/records/records.hpp"
#include "io/records/table_row.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

constexpr Index most_title_lines = 20;
constexpr std::size_t sampled_for_quotes = std::size_t{4} << 20;

std::vector<std::string> column_names(const TableRow& row) {
  std::vector<std::string> names;
  names.reserve(row.cells.size());
  for (const std::string& cell : row.cells) names.emplace_back(trimmed(cell));
  return names;
}

bool has_space_after_each(std::string_view line, char separator) {
  const TableRow row = TableRow::split(line, separator, false);
  return row.cells.size() > 1 &&
         std::all_of(row.cells.begin() + 1, row.cells.end(),
                     [](const std::string& cell) { return cell.starts_with(' '); });
}

/// How the rows of a sample come out under one way of reading quotes.
struct QuoteTrial {
  bool fits = true;
  bool needs_quoting = false;
  Index rows = 0;

  QuoteTrial(std::string_view sample, bool is_whole, std::size_t columns, bool honours_quotes) {
    while (fits && !sample.empty()) {
      const TableRow row = TableRow::split(sample, '\t', honours_quotes);
      if (!is_whole && row.end == sample.size()) break;
      sample.remove_prefix(row.end);
      if (row.fault == TableRow::Fault::none && row.filled_cells() == 0) continue;
      ++rows;
      fits = row.fault == TableRow::Fault::none && row.cells.size() >= columns &&
             row.filled_cells() <= columns && !(honours_quotes && row.has_bare_quote);
      needs_quoting |= row.needs_quoting;
    }
  }
};

class TableRecords : public RecordSource {
 public:
  TableRecords(TextStream text, const TableHeader& header, TsvQuotes quotes)
      : text_(std::move(text)),
        file_(std::make_shared<RecordFile>(RecordFile{text_.path(), "line", header.names})),
        separator_(header.separator),
        is_spaced_(header.is_spaced),
        quotes_(quotes) {
    if (separator_ != '\t' || (quotes == TsvQuotes::detect && header.is_quoted)) {
      quotes_ = TsvQuotes::as_in_csv;
    }
    require_utf8(text_.peek(header.end).substr(0, header.end), text_.path(), 1);
    text_.skip(header.end - 1);
    std::set<std::string> seen;
    for (const std::string& name : header.names) {
      if (name.empty() || seen.insert(name).second) continue;
      text_.refuse(
          fmt::format("expected a header of different names, found \"{:.60}\" twice", name));
    }
    if (header.title_lines > 0) note("the lines above this header are taken for a title");
    if (is_spaced_) note("as in this header, a space after a separator is not part of the cell");
    text_.skip(1);
  }

  std::optional<RawRecord> next() override {
    while (!text_.peek(1).empty()) {
      TableRow row = next_row();
      if (quotes_ == TsvQuotes::detect && row.has_bare_quote) {
        quotes_ = detect_quotes();
        row = next_row();
      }
      require_utf8(text_.peek(row.end).substr(0, row.end), text_.path(), text_.line());
      const bool is_record = is_data(row);
      const Index line = text_.line();
      text_.skip(row.end);
      if (!is_record) continue;
      row.cells.resize(file_->columns.size());
      std::erase_if(row.empty_texts, [&](std::size_t i) { return i >= row.cells.size(); });
      return RawRecord{file_, line, std::move(row.cells), {}, std::move(row.empty_texts)};
    }
    return std::nullopt;
  }
  Index position() const override { return text_.position(); }

 private:
  void note(const char* remark) { notes.push_back(file_->place(text_.line()) + ": " + remark); }

  TableRow next_row() {
    for (std::size_t wanted = 1;;) {
      const std::string_view ahead = text_.peek_beyond(wanted);
      TableRow row =
          TableRow::split(ahead, separator_, quotes_ == TsvQuotes::as_in_csv, is_spaced_);
      if (row.has_line_end || row.end < ahead.size() || ahead.size() <= wanted) return row;
      // Doubling keeps the time for a long row linear.
      wanted = std::max(ahead.size(), std::min(2 * ahead.size(), longest_record));
    }
  }

  bool is_data(const TableRow& row) {
    const char* hint = separator_ == '\t' ? "; --tsv-quotes says how to read quotes" : "";
    switch (row.fault) {
      case TableRow::Fault::open_quote:
        text_.refuse(fmt::format("a quote that opens a cell is never closed{}", hint));
      case TableRow::Fault::text_after_quote:
        text_.refuse(fmt::format("a quoted cell goes on after its closing quote{}", hint));
      case TableRow::Fault::too_many_cells:
        text_.refuse(fmt::format("the row has over {} cells", most_columns));
      case TableRow::Fault::none: break;
    }
    if (row.filled_cells() == 0) return false;
    const std::vector<std::string>& names = file_->columns;
    std::size_t cells = row.cells.size();
    while (cells > names.size() && trimmed(row.cells[cells - 1]).empty()) --cells;
    std::size_t named = names.size();
    while (named > cells && names[named - 1].empty()) --named;
    if (cells != named) {
      text_.refuse(fmt::format("expected {} cells like the header, found {}", named, cells));
    }
    if (names.size() == 1 || row.cells != names) return true;
    if (!std::exchange(has_repeated_header_, true)) note("repeats of the header are left out");
    return false;
  }

  // Spreadsheets and pandas quote TSV as they do CSV, while in GLUE's files a quote is text.
  TsvQuotes detect_quotes() {
    const std::string_view sample = text_.peek(sampled_for_quotes).substr(0, sampled_for_quotes);
    const bool is_whole = sample.size() < sampled_for_quotes;
    const QuoteTrial quoted(sample, is_whole, file_->columns.size(), true);
    const QuoteTrial bare(sample, is_whole, file_->columns.size(), false);
    if (!quoted.fits) return TsvQuotes::text;
    if (!bare.fits || (quoted.needs_quoting && quoted.rows == bare.rows)) {
      return TsvQuotes::as_in_csv;
    }
    text_.refuse(
        "the quotes here could enclose cells or be part of the text; say which with "
        "--tsv-quotes csv or --tsv-quotes text");
  }

  TextStream text_;
  std::shared_ptr<const RecordFile> file_;
  char separator_;
  bool is_spaced_;
  TsvQuotes quotes_;
  bool has_repeated_header_ = false;
};

}  // namespace

std::optional<TableHeader> find_header(std::string_view start, std::string_view separators,
                                       const HeaderTest& is_header) {
  std::vector<std::string_view> titles;
  for (std::size_t at = 0; at < start.size() && std::ssize(titles) <= most_title_lines;) {
    const std::string_view line = start.substr(at, start.find('\n', at) - at);
    at = std::min(at + line.size() + 1, start.size());
    if (line.find_first_not_of(" \t,;|") == std::string_view::npos) continue;
    if (line.size() == 5 && line.starts_with("sep=")) {  // Excel's way to name the separator.
      separators = line.substr(4);
      continue;
    }
    for (const char separator : separators) {
      const TableRow row = TableRow::split(line, separator, true);
      // A line as wide as the header is a row of data, which must not be dropped.
      const auto is_narrower = [&](std::string_view title) {
        const std::size_t filled = TableRow::split(title, separator, true).filled_cells();
        return filled <= 1 || filled < row.filled_cells() || title.starts_with('#');
      };
      if (row.fault == TableRow::Fault::none && is_header(column_names(row)) &&
          std::ranges::all_of(titles, is_narrower)) {
        return TableHeader{
            column_names(row),  separator,           at,
            std::ssize(titles), row.has_quoted_cell, has_space_after_each(line, separator)};
      }
    }
    titles.push_back(line);
  }
  return std::nullopt;
}

std::unique_ptr<RecordSource> table_records(TextStream text, const TableHeader& header,
                                            TsvQuotes quotes) {
  return std::make_unique<TableRecords>(std::move(text), header, quotes);
}

}  // namespace lockstep
