#include "io/records/table_row.hpp"

#include <algorithm>

#include "io/text/text.hpp"

namespace lockstep {
namespace {

/// Reads the cell that opens at `at`, and moves past its closing quote if there is one.
bool read_quoted_cell(std::string_view text, std::size_t& at, std::string& cell) {
  for (;;) {
    const std::size_t quote = text.find('"', at + 1);
    if (quote == std::string_view::npos) return false;
    cell += text.substr(at + 1, quote - at - 1);
    at = quote + 1;
    if (at == text.size() || text[at] != '"') return true;
    cell += '"';
  }
}

}  // namespace

TableRow TableRow::split(std::string_view text, char separator, bool honours_quotes,
                         bool is_spaced) {
  const std::string ends{separator, '\n'};
  const std::string special = ends + '"';
  TableRow row;
  std::size_t at = text.size() - without_mark(text).size();
  for (;; ++at) {
    if (is_spaced && !row.cells.empty() && text.substr(at).starts_with(' ')) ++at;
    std::string& cell = row.cells.emplace_back();
    const std::size_t opening = text.find_first_not_of(' ', at);
    if (honours_quotes && opening != std::string_view::npos && text[opening] == '"') {
      at = opening;
      if (!read_quoted_cell(text, at, cell)) {
        row.fault = Fault::open_quote;
        at = text.size();
      }
      row.has_quoted_cell = true;
      if (cell.empty()) row.empty_texts.push_back(row.cells.size() - 1);
      row.needs_quoting |= cell.find_first_of(special) != std::string::npos;
      at = std::min(text.find_first_not_of(' ', at), text.size());
    } else {
      const auto* end = std::find_if(text.begin() + at, text.end(),
                                     [&](char each) { return each == separator || each == '\n'; });
      cell.assign(text.begin() + at, end);
      row.has_bare_quote |= cell.find('"') != std::string::npos;
      at += cell.size();
    }
    if (at == text.size() || text[at] == '\n') break;
    if (text[at] != separator) row.fault = Fault::text_after_quote;
    if (row.cells.size() == most_columns) row.fault = Fault::too_many_cells;
    if (row.fault != Fault::none) break;
  }
  row.has_line_end = at < text.size() && text[at] == '\n';
  row.end = std::min(at + 1, text.size());
  return row;
}

std::size_t TableRow::filled_cells() const {
  return std::ranges::count_if(cells,
                               [](const std::string& cell) { return !trimmed(cell).empty(); });
}

}  // namespace lockstep
