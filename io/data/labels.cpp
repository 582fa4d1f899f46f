#include "io/data/labels.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

std::optional<Index> label_value(const std::string& name) {
  Index value = 0;
  const char* end = name.data() + name.size();
  const auto [stop, error] = std::from_chars(name.data(), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

bool is_numeric_label(const std::string& name) { return label_value(name).has_value(); }

}  // namespace

std::vector<std::string> sorted_labels(const std::vector<SeenLabel>& seen) {
  std::set<std::string> distinct;
  for (const SeenLabel& label : seen) distinct.insert(label.name);
  std::vector<std::string> names(distinct.begin(), distinct.end());
  if (std::ranges::all_of(names, is_numeric_label))
    std::ranges::stable_sort(names, {}, label_value);
  return names;
}

void refuse_stray_labels(const std::vector<SeenLabel>& seen) {
  const bool has_numbers = std::ranges::count_if(sorted_labels(seen), is_numeric_label) > 1;
  for (const auto& [name, origin] : seen) {
    const std::string lower = in_lower_case(name);
    const bool is_missing =
        lower == "nan" || lower == "n/a" || lower == "#n/a" || lower == "null" || lower == "-";
    if (!is_missing && !(has_numbers && !is_numeric_label(name))) continue;
    throw InputError(
        fmt::format("{}: the label \"{:.100}\" looks like a missing or mistyped one; if it is a "
                    "class, list all with --labels",
                    origin, name));
  }
}

Token class_of(const SeenLabel& label, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, label.name);
  if (found != names.end()) return static_cast<Token>(found - names.begin());
  const Index place = label_value(label.name).value_or(-1);
  if (place >= 0 && place < std::ssize(names) && std::ranges::none_of(names, is_numeric_label)) {
    return static_cast<Token>(place);
  }
  throw InputError(fmt::format("{}: the label \"{:.100}\" is not one of: {:.600}", label.origin,
                               label.name, fmt::to_string(fmt::join(names, ", "))));
}

}  // namespace lockstep
