#include "io/examples/long_texts.hpp"

#include <algorithm>

namespace lockstep {

bool lets_texts_go_on(const ExampleRules& rules) {
  return !rules.classifies && !rules.follows_first_release;
}

bool is_long_text(const Example& example, const ExampleRules& rules) {
  const auto labels = example.labels.begin();
  return lets_texts_go_on(rules) && std::ssize(example.ids) > rules.max_length &&
         example.prompt_texts.empty() && !example.is_given &&
         std::count(labels + 1, labels + rules.max_length, no_target) == 0;
}

Index rows_of_text(Index length, const ExampleRules& rules) {
  return ceil_div(length - 1, rules.max_length - 1);
}

TokenSpan row_of_text(Index row, Index length, const ExampleRules& rules) {
  const Index begin = row * (rules.max_length - 1);
  return {begin, std::min(begin + rules.max_length, length)};
}

void for_each_row(Example example, const ExampleRules& rules,
                  const std::function<void(Example& row, bool continues_text)>& visit) {
  if (!is_long_text(example, rules)) return visit(example, false);
  const Index length = std::ssize(example.ids);
  for (Index number = 0; number < rows_of_text(length, rules); ++number) {
    const auto [begin, end] = row_of_text(number, length, rules);
    Example row{{example.ids.begin() + begin, example.ids.begin() + end},
                {example.labels.begin() + begin, example.labels.begin() + end}};
    visit(row, number > 0);
  }
}

}  // namespace lockstep
