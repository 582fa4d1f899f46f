#include "io/data/labels.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "io/text/text.hpp"
#include "io/text/unicode.hpp"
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

/// Of a script that spells words out: in Chinese, one character makes another word.
bool is_spelling_letter(char32_t code) {
  return code != unicode::stray_byte && unicode::category(code) == "Ll";
}

/// In lower case, with no space, dash or underscore between two letters, and with no space
/// at the ends or full stop after a word.
std::u32string folded_label(const std::string& name, bool keeps_words = false) {
  const std::optional<Index> number = label_value(name);
  const std::string lower = unicode::lowercase(
      unicode::normalised(number ? std::to_string(number.value()) : name, unicode::Form::nfc));
  std::u32string all;
  unicode::for_each_character(unicode::trimmed(lower, true, true, unicode::is_space),
                              [&](unicode::Character each) { all += each.code; });
  const auto is_gap = [](char32_t code) {
    return code == '-' || code == '_' || unicode::is_space(code);
  };
  if (all.size() > 2 && all.back() == '.' && is_spelling_letter(all[all.size() - 2]))
    all.pop_back();
  std::u32string folded;
  for (std::size_t at = 0; at < all.size();) {
    const std::size_t end = std::find_if_not(all.begin() + at, all.end(), is_gap) - all.begin();
    const bool parts_words = end > at && at > 0 && end < all.size() &&
                             (is_spelling_letter(all[at - 1]) || is_spelling_letter(all[end]));
    const std::size_t next = std::max(end, at + 1);
    if (!parts_words) folded.append(all, at, next - at);
    if (parts_words && keeps_words) folded += ' ';
    at = next;
  }
  return folded;
}

/// A label less one of its letters. Two labels that share one are a slip or two apart.
struct Shortened {
  std::size_t label;
  bool is_whole;
  bool lacks_initial;
};

/// Only words of four letters or more are shortened, so "B-PER" and "I-PER" have nothing in common.
std::map<std::u32string, std::vector<Shortened>> shortened_labels(
    const std::vector<std::u32string>& labels) {
  constexpr std::size_t longest = 64;
  std::map<std::u32string, std::vector<Shortened>> all;
  for (std::size_t label = 0; label < labels.size(); ++label) {
    const std::u32string& name = labels[label];
    all[name].push_back({label, true, false});
    for (std::size_t at = 0; at < name.size() && name.size() <= longest;) {
      const std::size_t end =
          std::find_if_not(name.begin() + at, name.end(), is_spelling_letter) - name.begin();
      for (std::size_t gone = at; end - at >= 4 && gone < end; ++gone) {
        all[std::u32string(name).erase(gone, 1)].push_back({label, false, gone == at});
      }
      at = end + 1;
    }
  }
  return all;
}

enum class Likeness { none, possible_slip, sure_slip };

/// Short words, and those that differ by one letter in place, are often both meant: "east" and
/// "west", "Iceland" and "Ireland".
Likeness likeness_of(const Shortened& one, const Shortened& other,
                     const std::vector<std::u32string>& labels) {
  const std::u32string& first = labels[one.label];
  const std::u32string& second = labels[other.label];
  const bool is_long = std::max(first.size(), second.size()) >= 7;
  const bool keeps_initials = !one.lacks_initial && !other.lacks_initial;
  const Likeness slip = is_long && keeps_initials ? Likeness::sure_slip : Likeness::possible_slip;
  if (one.is_whole || other.is_whole) return slip;
  const std::size_t at = std::ranges::mismatch(first, second).in1 - first.begin();
  std::u32string swapped = first;
  if (at + 1 < first.size()) std::swap(swapped[at], swapped[at + 1]);
  if (swapped == second) return slip;
  const bool differs_in_one = first.substr(at + 1) == second.substr(at + 1);
  return differs_in_one || is_long ? Likeness::possible_slip : Likeness::none;
}

[[noreturn]] void refuse_spelling(const SeenLabel& odd, const SeenLabel& usual) {
  throw InputError(fmt::format(
      "{}: the label \"{:.100}\" looks like another spelling of \"{:.100}\" ({}); correct it, or "
      "list the classes with --labels",
      odd.origin, odd.name, usual.name, usual.origin));
}

/// Whether the classes that both lists name have the same numbers in both.
bool numbers_agree(const std::vector<std::string>& declared,
                   const std::vector<std::string>& names) {
  for (Token number = 0; number < std::ssize(declared); ++number) {
    if (find_class(declared[number], names).value_or(number) != number) return false;
  }
  return true;
}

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

void refuse_unlabelled_mark(const std::vector<SeenLabel>& seen) {
  std::set<Index> negative;
  for (const SeenLabel& label : seen) {
    if (const Index value = label_value(label.name).value_or(0); value < 0) negative.insert(value);
  }
  const std::vector<std::string> names = sorted_labels(seen);
  const bool are_signs = names.size() == 2 && negative.contains(-1) &&
                         std::ranges::count(names, "1") + std::ranges::count(names, "+1") == 1;
  if (negative.size() != 1 || are_signs) return;
  const SeenLabel& mark = *std::ranges::find_if(
      seen, [](const SeenLabel& label) { return label_value(label.name).value_or(0) < 0; });
  throw InputError(fmt::format(
      "{}: the label {} usually marks a row with no label; remove such rows, or if it is a class, "
      "write --labels={:.300}",
      mark.origin, mark.name, fmt::to_string(fmt::join(names, ","))));
}

void refuse_misspelt_labels(const std::vector<SeenLabel>& seen,
                            const std::function<std::vector<Index>()>& count_rows) {
  std::map<std::u32string, const SeenLabel*> by_folded;
  std::vector<const SeenLabel*> distinct;
  std::vector<std::u32string> spelled;
  for (const SeenLabel& label : seen) {
    const auto [entry, is_new] = by_folded.try_emplace(folded_label(label.name), &label);
    if (entry->second->name != label.name) refuse_spelling(label, *entry->second);
    if (!is_new) continue;
    distinct.push_back(&label);
    spelled.push_back(folded_label(label.name, true));
  }
  constexpr std::size_t most_compared = 10'000;
  if (spelled.size() > most_compared) return;
  std::map<std::string, Index> rows;
  const auto rows_of = [&](const Shortened& each) {
    if (rows.empty()) {
      const std::vector<std::string> names = sorted_labels(seen);
      const std::vector<Index> counts = count_rows();
      for (std::size_t i = 0; i < names.size(); ++i) rows[names[i]] = counts.at(i);
    }
    return rows.at(distinct[each.label]->name);
  };
  for (const auto& shortened : shortened_labels(spelled)) {
    for (const Shortened& odd : shortened.second) {
      for (const Shortened& usual : shortened.second) {
        if (odd.label == usual.label) continue;
        const Likeness likeness = likeness_of(odd, usual, spelled);
        if (likeness == Likeness::none) continue;
        const Index few = rows_of(odd);
        const Index many = rows_of(usual);
        const bool is_rarer = few < many || (few == many && odd.label > usual.label);
        const bool is_rare = few < many && (few == 1 || 10 * few <= many);
        if (likeness == Likeness::sure_slip ? is_rarer : is_rare) {
          refuse_spelling(*distinct[odd.label], *distinct[usual.label]);
        }
      }
    }
  }
}

std::optional<Token> find_class(const std::string& name, const std::vector<std::string>& names) {
  auto found = std::ranges::find(names, name);
  if (found == names.end() && !is_numeric_label(name)) {
    const std::u32string folded = folded_label(name);
    const auto is_alike = [&](const std::string& each) { return folded_label(each) == folded; };
    if (std::ranges::count_if(names, is_alike) == 1) found = std::ranges::find_if(names, is_alike);
  }
  if (found == names.end()) return std::nullopt;
  return static_cast<Token>(found - names.begin());
}

Token class_of(const SeenLabel& label, const std::vector<std::string>& names,
               const std::vector<std::string>& declared) {
  const Index number = label_value(label.name).value_or(-1);
  const bool is_declared = number >= 0 && number < std::ssize(declared);
  const std::string& name = is_declared ? declared[number] : label.name;
  if (const auto found = find_class(name, names)) return found.value();
  // Other names for the declared classes, or their plain numbers, keep the order.
  if (!is_declared || numbers_agree(declared, names)) {
    if (const auto found = find_class(label.name, names)) return found.value();
    if (number >= 0 && number < std::ssize(names) &&
        std::ranges::none_of(names, is_numeric_label)) {
      return static_cast<Token>(number);
    }
  }
  throw InputError(fmt::format("{}: the label \"{:.100}\" is not one of: {:.600}", label.origin,
                               name, fmt::to_string(fmt::join(names, ", "))));
}

}  // namespace lockstep
