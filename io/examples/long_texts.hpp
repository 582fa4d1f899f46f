#pragma once

#include <functional>

#include "io/examples/example_rules.hpp"

/// A text that is longer than a row goes on in further rows. Nothing predicts a row's first token,
/// so each further row starts with the last token of the row before it.
namespace lockstep {

bool lets_texts_go_on(const ExampleRules& rules);
/// Whether it is too long for a row and came from a text: its first row is all targets.
bool is_long_text(const Example& example, const ExampleRules& rules);

Index rows_of_text(Index length, const ExampleRules& rules);
TokenSpan row_of_text(Index row, Index length, const ExampleRules& rules);

/// Visits the rows of a long text, or else the example itself, none of them cut yet.
void for_each_row(Example example, const ExampleRules& rules,
                  const std::function<void(Example& row, bool continues_text)>& visit);

}  // namespace lockstep
