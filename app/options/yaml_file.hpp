#pragma once

#include <yaml-cpp/yaml.h>

#include <string>

namespace lockstep {

inline constexpr std::size_t longest_config = std::size_t{4} << 20;

/// A file's one YAML document of `name: value` lines. Errors name the file and the line.
YAML::Node read_yaml_mapping(const std::string& path);

/// A scalar without quotes is a number, a boolean or null if JSON or Python would read it so.
std::string as_json_text(const YAML::Node& node);

}  // namespace lockstep
