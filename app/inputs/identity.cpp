#include "app/inputs/identity.hpp"

#include <fmt/core.h>

#include <set>

#include "app/recipe/recorded_recipe.hpp"
#include "io/checkpoint/manifest.hpp"

namespace lockstep {
namespace {

constexpr const char* token_files_ending = "-token-files";

std::string fingerprint_of(const Dataset& data) {
  return fmt::format("{} rows, {} tokens, hash {}", data.rows(), data.counts().tokens,
                     in_hex(data.fingerprint()));
}

/// Not every job and not every command has read all that these cover.
bool is_optional(const std::string& fingerprint) {
  return fingerprint.ends_with(token_files_ending) || fingerprint.ends_with("-weights");
}

bool names_files(const std::string& name) {
  const Option* option = Recipe::declared().find(name);
  return option != nullptr && option->names_files;
}

}  // namespace

Json identity_of(const Inputs& inputs) {
  Json fingerprints{{"data", fingerprint_of(inputs.data)}};
  if (inputs.eval_data) fingerprints["eval-data"] = fingerprint_of(*inputs.eval_data);
  if (const Path tokenizer = inputs.model_folder / "tokenizer.json"; exists(tokenizer)) {
    fingerprints["tokenizer"] = in_hex(checksum_of(read_bytes(tokenizer)));
  }
  if (inputs.checkpoint) fingerprints["weights"] = in_hex(checksum_of(inputs.sample_of_weights()));
  for (const FrozenInput& frozen : inputs.frozen) {
    if (!frozen.source) continue;
    fingerprints[frozen.option()] =
        in_hex(checksum_of(frozen.source->config.dump() + frozen.source->sample_of_weights()));
  }
  return {{"recipe", inputs.recipe.to_json()},
          {"config", inputs.config},
          {"fingerprints", fingerprints}};
}

std::string IdentityChange::label() const {
  if (part == "recipe") return "--" + name;
  return (part == "config" ? "config.json's " : "the fingerprint of the ") + name;
}

std::string IdentityChange::shown(const Json& value) {
  if (value.is_null()) return "not set";
  return value.is_string() ? value.get<std::string>() : excerpt(value);
}

std::vector<IdentityChange> changes_between(const Json& before, const Json& now) {
  std::vector<IdentityChange> all;
  for (const std::string part : {"recipe", "config", "fingerprints"}) {
    const auto fields_of = [&](const Json& identity) {
      const Json fields = field_of(identity, part);
      return part == "recipe" ? with_implied_values(Recipe::declared(), fields) : fields;
    };
    const Json old_fields = fields_of(before);
    const Json new_fields = fields_of(now);
    std::set<std::string> names;
    for (const Json* fields : {&old_fields, &new_fields}) {
      for (const auto& field : fields->items()) names.insert(field.key());
    }
    for (const std::string& name : names) {
      const Json was = field_of(old_fields, name);
      const Json is = field_of(new_fields, name);
      if (was == is || (part == "recipe" && names_files(name))) continue;
      if (is_optional(name) && (was.is_null() || is.is_null())) continue;
      all.push_back({part, name, was, is});
    }
  }
  return all;
}

std::vector<std::string> differences(const Json& before, const Json& now) {
  std::vector<std::string> all;
  for (const IdentityChange& change : changes_between(before, now)) {
    all.push_back(fmt::format("{} was {} and is {}", change.label(),
                              IdentityChange::shown(change.before),
                              IdentityChange::shown(change.now)));
  }
  return all;
}

Json fingerprint_in(const Json& identity, const std::string& name) {
  return field_of(field_of(identity, "fingerprints"), name);
}

std::string token_files_name(const std::string& option) { return option + token_files_ending; }

bool has_same_data(const Json& before, const Json& now, const std::string& option) {
  const Json was = fingerprint_in(before, token_files_name(option));
  const Json is = fingerprint_in(now, token_files_name(option));
  return fingerprint_in(before, option) == fingerprint_in(now, option) &&
         (was == is || was.is_null() || is.is_null());
}

}  // namespace lockstep
