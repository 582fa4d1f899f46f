#include "app/recipe/recipe_writer.hpp"

#include <yaml-cpp/yaml.h>

namespace lockstep {
namespace {

std::string in_yaml_quotes(const std::string& text) {
  YAML::Emitter yaml;
  yaml << YAML::DoubleQuoted << text;
  return yaml.c_str();
}

}  // namespace

void RecipeWriter::put_text(const char* name, const std::string& text) {
  if (!text.empty()) put(name, in_yaml_quotes(text));
}

void RecipeWriter::put_texts(const char* name, const std::vector<std::string>& texts) {
  if (texts.empty()) return;
  yaml_ += fmt::format("{}:\n", name);
  for (const std::string& text : texts) yaml_ += fmt::format("  - {}\n", in_yaml_quotes(text));
}

}  // namespace lockstep
