#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

inline constexpr std::size_t most_columns = 10'000;

/// The first row of a text whose lines end in LF.
struct TableRow {
  enum class Fault { none, open_quote, text_after_quote, too_many_cells };

  std::vector<std::string> cells;
  std::vector<std::size_t> empty_texts;  ///< The cells that are two quotes and no more.
  std::size_t end = 0;                   ///< Past its line end; all of the text if it has none.
  bool has_line_end = false;
  Fault fault = Fault::none;
  bool has_quoted_cell = false;
  bool needs_quoting = false;   ///< A quoted cell holds a quote, a separator or a line end.
  bool has_bare_quote = false;  ///< In a cell that is not quoted.

  /// Quoting is that of RFC 4180. If `is_spaced`, one space after a separator is part of it.
  static TableRow split(std::string_view text, char separator, bool honours_quotes,
                        bool is_spaced = false);
  std::size_t filled_cells() const;
};

}  // namespace lockstep
