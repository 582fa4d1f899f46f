#include "app/import/settings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <charconv>

#include "app/options/yaml_file.hpp"
#include "io/text/json.hpp"
#include "io/text/text.hpp"

namespace lockstep {
namespace {

using Entries = std::map<std::string, ForeignSettings::Entry>;

// The limits also end YAML's aliases, which can be circular.
void require_modest(const std::string& key, const Entries& entries) {
  if (entries.size() > 2000 || key.size() > 200)
    throw InputError("too many settings, or nested too deep");
}

void add_setting(const std::string& key, std::optional<std::string> value, Entries& entries) {
  if (!entries.emplace(key, ForeignSettings::Entry{std::move(value)}).second) {
    throw InputError(key + " is given twice");
  }
}

std::string nested_key(const std::string& outer, const std::string& inner) {
  if (inner.empty()) throw InputError("a setting has no name");
  return outer.empty() ? inner : fmt::format("{}.{}", outer, inner);
}

void flatten_json(const Json& value, const std::string& key, Entries& entries) {
  require_modest(key, entries);
  const auto spelled = [](const Json& item) {
    return item.is_string() ? item.get<std::string>() : item.dump();
  };
  if (value.is_object()) {
    for (const auto& item : value.items())
      flatten_json(item.value(), nested_key(key, item.key()), entries);
  } else if (value.is_array()) {
    std::vector<std::string> items;
    for (const Json& item : value) items.push_back(spelled(item));
    add_setting(key, fmt::to_string(fmt::join(items, ",")), entries);
  } else {
    add_setting(key, value.is_null() ? std::nullopt : std::optional(spelled(value)), entries);
  }
}

void flatten_yaml(const YAML::Node& node, const std::string& key, Entries& entries) {
  require_modest(key, entries);
  if (node.IsMap() && node.size() > 0) {
    for (const auto& item : node)
      flatten_yaml(item.second, nested_key(key, item.first.Scalar()), entries);
  } else if (node.IsSequence()) {
    std::vector<std::string> items;
    for (const YAML::Node& item : node)
      items.push_back(item.IsScalar() ? item.Scalar().substr(0, 4096) : "...");
    add_setting(key, fmt::to_string(fmt::join(items, ",")), entries);
  } else {
    add_setting(key, node.IsScalar() ? std::optional(node.Scalar()) : std::nullopt, entries);
  }
}

bool key_matches(const std::string& key, ForeignSettings::Keys patterns) {
  return std::ranges::any_of(patterns,
                             [&](const char* each) { return fnmatch(each, key.c_str(), 0) == 0; });
}

}  // namespace

std::optional<double> as_number(const std::string& text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_whole_text = error == std::errc() && end == text.data() + text.size();
  return is_whole_text && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

ForeignSettings::ForeignSettings(Path path) : path_(std::move(path)) {
  if (trimmed(read_text(path_, longest_config)).starts_with('{')) {
    const Json object = read_json_object(path_);
    in_context(path_.string(), [&] { flatten_json(object, "", entries_); });
  } else {
    const YAML::Node mapping = read_yaml_mapping(path_);
    in_context(path_.string(), [&] { flatten_yaml(mapping, "", entries_); });
  }
  for (auto& [key, entry] : entries_) {
    if (!entry.value || key_matches(key, {"_*", "*._*"})) entry.fate = Fate::no_effect;
  }
}

bool ForeignSettings::has(const char* pattern) const {
  return std::ranges::any_of(
      entries_, [&](const auto& entry) { return key_matches(entry.first, {pattern}); });
}

bool ForeignSettings::is_auto(const std::string& key) const {
  return entries_.contains(key) && entries_.at(key).value == "auto";
}

std::optional<std::string> ForeignSettings::text(const std::string& key) {
  const auto found = entries_.find(key);
  if (found == entries_.end() || !found->second.value || found->second.fate == Fate::refused)
    return std::nullopt;
  found->second.fate = is_auto(key) ? Fate::automatic : Fate::translated;
  return is_auto(key) ? std::nullopt : found->second.value;
}

std::optional<double> ForeignSettings::number(const std::string& key) {
  const std::optional<std::string> typed = text(key);
  if (!typed) return std::nullopt;
  const std::optional<double> value = as_number(*typed);
  if (!value) refuse(key, "expected a number");
  return value;
}

std::optional<Index> ForeignSettings::count(const std::string& key) {
  const std::optional<double> value = number(key);
  if (!value) return std::nullopt;
  if (*value >= 0 && *value < 0x1p53 && *value == std::floor(*value))
    return static_cast<Index>(*value);
  refuse(key, "expected a whole number");
  return std::nullopt;
}

std::optional<bool> ForeignSettings::flag(const std::string& key) {
  const auto word = choice(key, {{"true", "on"}, {"false", ""}, {"yes", "on"}, {"no", ""}});
  return word ? std::optional(!word->empty()) : std::nullopt;
}

std::optional<std::string> ForeignSettings::choice(
    const std::string& key, const std::vector<std::pair<std::string, std::string>>& choices) {
  const std::optional<std::string> typed = text(key);
  if (!typed) return std::nullopt;
  std::vector<std::string> known;
  for (const auto& [theirs, ours] : choices) {
    if (in_lower_case(theirs) == in_lower_case(*typed)) return ours;
    known.push_back(theirs);
  }
  refuse(key, fmt::format("Lockstep has {}", fmt::join(known, ", ")));
  return std::nullopt;
}

void ForeignSettings::ignore(Keys patterns) {
  for (auto& [key, entry] : entries_) {
    if (entry.fate != Fate::refused && key_matches(key, patterns)) entry.fate = Fate::no_effect;
  }
}

void ForeignSettings::allow_only(Keys patterns, Keys harmless, const std::string& reason) {
  for (auto& [key, entry] : entries_) {
    if (entry.fate != Fate::unread || !key_matches(key, patterns)) continue;
    const std::string value = in_lower_case(entry.value.value_or(""));
    entry.fate = Fate::no_effect;
    const auto is_it = [&](const char* each) {
      return value == each || (as_number(value) && as_number(value) == as_number(each));
    };
    if (std::ranges::none_of(harmless, is_it)) refuse(key, reason);
  }
}

void ForeignSettings::allow_only_off(Keys patterns, const std::string& reason) {
  allow_only(patterns, {"false", "no", "none", "0", ""}, reason);
}

void ForeignSettings::refuse(const std::string& key, const std::string& reason) {
  Entry& entry = entries_[key];
  entry.fate = Fate::refused;
  entry.reason = reason;
}

std::vector<std::string> ForeignSettings::keys_that_are(Fate fate) const {
  std::vector<std::string> keys;
  for (const auto& [key, entry] : entries_) {
    if (entry.fate == fate) keys.push_back(key);
  }
  return keys;
}

std::vector<std::string> ForeignSettings::refusals() const {
  std::vector<std::string> all;
  for (const std::string& key : keys_that_are(Fate::refused)) {
    const Entry& entry = entries_.at(key);
    all.push_back(
        fmt::format("{} is {:.60} ({})", key, entry.value.value_or("not set"), entry.reason));
  }
  if (const auto unknown = keys_that_are(Fate::unread); !unknown.empty()) {
    all.push_back(fmt::format("nothing here corresponds to {}", fmt::join(unknown, ", ")));
  }
  return all;
}

}  // namespace lockstep
