#include "app/recipe/recorded_recipe.hpp"

#include <yaml-cpp/yaml.h>

namespace lockstep {
namespace {

Json json_of_yaml(const YAML::Node& value) {
  if (value.IsSequence()) return value.as<std::vector<std::string>>();
  const bool is_literal = value.Tag() == "?" && Json::accept(value.Scalar());
  return is_literal ? Json::parse(value.Scalar()) : Json(value.Scalar());
}

/// As it would be typed.
std::optional<std::string> implied_value(const Option& option, const Json& record) {
  if (!option.former_value) return option.default_value;
  const bool applies =
      option.former_value_needs.empty() || record.contains(option.former_value_needs);
  return applies ? option.former_value : std::nullopt;
}

}  // namespace

std::string recorded_yaml(const OptionList& declared) {
  std::string yaml;
  for (const Option& option : declared) yaml += option.recorded_line();
  return yaml;
}

Json recorded_json(const std::string& yaml) {
  Json fields;
  for (const auto& entry : YAML::Load(yaml))
    fields[entry.first.Scalar()] = json_of_yaml(entry.second);
  // A path may hold bytes that JSON cannot.
  return Json::parse(fields.dump(-1, ' ', false, Json::error_handler_t::replace));
}

Json with_implied_values(const OptionList& declared, const Json& record) {
  if (!record.is_object()) return record;
  Json values = record;
  for (const Option& option : declared) {
    const std::optional<std::string> typed = implied_value(option, record);
    if (record.contains(option.name) || !typed) continue;
    values[option.name] = json_of_yaml(YAML::Load(option.yaml_of(option.as_typed(*typed))));
  }
  return values;
}

void inherit_values(const OptionList& declared, const Json& record, Options& options) {
  const Json values = with_implied_values(declared, record);
  for (const Option& option : declared) {
    const Json value = field_of(values, option.name);
    if (!option.former_value || value.is_null()) continue;
    options.assume(option.name, {{value.is_string() ? value.get<std::string>() : value.dump()},
                                 "the run's own --" + option.name});
  }
  options.set_recorded(values);
}

bool is_of_first_release(const Json& build) {
  return build.is_string() && build.get<std::string>().starts_with("0.1.");
}

}  // namespace lockstep
