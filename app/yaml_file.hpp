#pragma once

#include <yaml-cpp/yaml.h>

#include <string>

namespace lockstep {

/// A file's one YAML document of `name: value` lines. Errors name the file and the line.
YAML::Node read_yaml_mapping(const std::string& path);

}  // namespace lockstep
