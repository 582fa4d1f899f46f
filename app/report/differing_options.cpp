#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "app/inputs/identity.hpp"
#include "app/recipe/recorded_recipe.hpp"
#include "app/report/page_data.hpp"
#include "app/report/ranking.hpp"
#include "io/data/short_names.hpp"

namespace lockstep {
namespace {

std::vector<std::string> items_in(const Json& value) {
  if (value.is_null()) return {};
  if (!value.is_array()) return {value.is_string() ? value.get<std::string>() : value.dump()};
  std::vector<std::string> items;
  for (const Json& item : value) items.push_back(IdentityChange::shown(item));
  return items;
}

/// Paths keep as much of their ends as tells them apart.
std::vector<std::string> texts_of_column(const std::vector<Json>& values, bool names_files) {
  std::map<std::string, std::string> shown;
  for (const Json& value : values) {
    for (const std::string& item : items_in(value)) shown[item] = fmt::format("{:.200}", item);
  }
  if (names_files) {
    std::vector<Path> paths;
    paths.reserve(shown.size());
    for (const auto& [item, text] : shown) paths.emplace_back(item);
    const std::vector<std::string> names = short_names(paths);
    for (std::size_t at = 0; at < paths.size(); ++at) shown[paths[at]] = names[at];
  }
  std::vector<std::string> texts;
  for (const Json& value : values) {
    std::vector<std::string> items = items_in(value);
    for (std::string& item : items) item = shown[item];
    texts.push_back(abridged_list(items));
  }
  return texts;
}

/// Only in a run of the first release does the absence of such an option mean its former value.
bool is_beside_the_point(const Option& option, const RecordedRun& run) {
  return option.former_value && !field_of(run.identity, "recipe").contains(option.name) &&
         (run.jobs.empty() || !is_of_first_release(run.jobs.back().build));
}

/// The options that are declared before the batch's size decide which weights and tokens a run
/// gets.
Json choice_of_inputs(const Json& recipe) {
  Json values;
  for (const Option& option : Recipe::declared()) {
    if (option.name == "global-batch") break;
    values.push_back(field_of(recipe, option.name));
  }
  return values;
}

/// The ends of the runs' fingerprints, if the same options gave two of them other contents.
Json hashes_if_edited(const std::vector<RecordedRun>& runs, const std::vector<Json>& choices,
                      const std::string& fingerprint) {
  std::map<Json, Json> by_choice;
  bool is_edited = false;
  Json hashes;
  for (std::size_t at = 0; at < runs.size(); ++at) {
    const Json content = fingerprint_in(runs[at].identity, fingerprint);
    const std::string text = content.is_string() ? content.get<std::string>() : "";
    hashes.push_back(text.substr(text.size() - std::min<std::size_t>(text.size(), 6)));
    if (!text.empty())
      is_edited |= by_choice.emplace(choices[at], content).first->second != content;
  }
  return is_edited ? hashes : Json();
}

}  // namespace

Json differing_options(const std::vector<RecordedRun>& runs) {
  std::vector<Json> recipes;
  std::vector<Json> choices;
  for (const RecordedRun& run : runs) {
    const bool is_own = run.kind != RecordedRun::Kind::trainer_state;
    const Json recorded = is_own ? field_of(run.identity, "recipe") : Json();
    recipes.push_back(with_implied_values(Recipe::declared(), recorded));
    choices.push_back(choice_of_inputs(recipes.back()));
  }
  std::multimap<std::size_t, Json, std::greater<>> by_variety;
  for (const Option& option : Recipe::declared()) {
    std::vector<Json> values;
    std::set<Json> different;
    for (std::size_t at = 0; at < runs.size(); ++at) {
      const bool applies = recipes[at].is_object() && !is_beside_the_point(option, runs[at]);
      values.push_back(applies ? field_of(recipes[at], option.name) : Json());
      if (applies) different.insert(values.back());
    }
    if (different.size() < 2) continue;
    by_variety.emplace(
        different.size(),
        Json{{"name", option.name}, {"values", texts_of_column(values, option.names_files)}});
  }
  Json columns = Json::array();
  for (const auto& [variety, column] : by_variety) columns.push_back(column);
  std::vector<Json> origins;
  for (const RecordedRun& run : runs) {
    const Path origin = run.jobs.empty() ? Path() : run.jobs.front().origin;
    origins.push_back(origin.empty() ? Json() : Json(origin.string()));
  }
  if (!std::ranges::all_of(origins, &Json::is_null))
    columns.push_back({{"name", "from"}, {"values", texts_of_column(origins, true)}});
  for (const std::string fingerprint : {"weights", "data"}) {
    const Json hashes = hashes_if_edited(runs, choices, fingerprint);
    if (!hashes.is_null())
      columns.push_back({{"name", "hash of " + fingerprint}, {"values", hashes}});
  }
  return columns;
}

}  // namespace lockstep
