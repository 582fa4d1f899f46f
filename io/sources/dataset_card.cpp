#include "io/sources/dataset_card.hpp"

#include <fmt/core.h>
#include <fnmatch.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <set>

#include "io/text/text.hpp"

namespace lockstep {
namespace {

/// The YAML between the first two lines of dashes, or nothing if that is not about data.
std::string card_header(const Path& readme) {
  std::error_code unreadable;
  if (!is_regular_file(readme, unreadable)) return "";
  std::string start;
  File::open(readme).read_more(16, start);
  if (!trimmed(without_mark(start)).starts_with("---")) return "";
  const std::string text = with_plain_line_ends(read_text(readme, std::size_t{16} << 20));
  std::string header = text.substr(0, text.find("\n---", text.find("---")));
  const bool is_about_data = header.find("\nconfigs:") != std::string::npos ||
                             header.find("\ndataset_info:") != std::string::npos;
  return is_about_data ? header : "";
}

/// Every scalar becomes a text. Aliases could make a short card endless, so values are counted.
Json card_value(const YAML::Node& node, Index& values_left, int depth = 0) {
  if (--values_left < 0 || depth > 100) throw InputError("its YAML is too large or too deep");
  if (node.IsScalar()) return node.Scalar();
  Json value;
  for (const auto& item : node) {
    if (node.IsMap()) {
      value[item.first.Scalar()] = card_value(item.second, values_left, depth + 1);
    } else {
      value.push_back(card_value(item, values_left, depth + 1));
    }
  }
  return value;
}

/// A card may give one item in place of a list.
Json as_card_list(const Json& value) {
  if (value.is_array()) return value;
  return value.is_null() ? Json::array() : Json::array({value});
}

CardConfig card_config(const Json& fields, const Path& folder) {
  CardConfig config{fields.value("config_name", "default"), folder};
  if (field_of(fields, "data_dir").is_string()) {
    config.folder = (folder / fields.value("data_dir", "")).lexically_normal();
  }
  config.is_default =
      config.name == "default" || in_lower_case(fields.value("default", "")) == "true";
  const Json files = as_card_list(field_of(fields, "data_files"));
  if (!files.empty() && files.front().is_string()) {
    config.splits.push_back({"train", files.get<std::vector<std::string>>()});
  } else {
    for (const Json& split : files) {
      config.splits.push_back({split.at("split").get<std::string>(),
                               as_card_list(split.at("path")).get<std::vector<std::string>>()});
    }
  }
  const std::set<std::string> understood{"config_name", "data_dir", "data_files",
                                         "default",     "features", "description",
                                         "version",     "sep",      "delimiter"};
  for (const auto& field : fields.items()) {
    if (!understood.contains(field.key())) config.unread_setting = field.key();
  }
  return config;
}

Json card_features(const Json& listed) {
  Json features = Json::object();
  for (const Json& feature : listed) {
    Json& described = features[feature.value("name", "")] = Json::object();
    const Json names = field_of(field_of(field_of(feature, "dtype"), "class_label"), "names");
    if (names.is_null()) continue;
    described = {{"_type", "ClassLabel"}, {"names", Json::array()}};
    for (std::size_t number = 0; number < names.size(); ++number) {
      described["names"].push_back(names.is_array() ? names[number]
                                                    : names.at(std::to_string(number)));
    }
  }
  return features;
}

}  // namespace

DatasetCard DatasetCard::read(const Path& folder) {
  const Path readme = folder / "README.md";
  const std::string header = card_header(readme);
  DatasetCard card;
  if (header.empty()) return card;
  reading_json(readme, [&] {
    Json fields;
    try {
      Index values_left = Index{1} << 22;
      fields = card_value(YAML::Load(header), values_left);
    } catch (const YAML::Exception& error) {
      throw InputError(fmt::format("broken YAML in line {}: {}", error.mark.line + 1, error.msg));
    }
    // Old cards list only the names of the configs that a script makes.
    for (const Json& config : as_card_list(field_of(fields, "configs"))) {
      if (config.is_object()) card.configs.push_back(card_config(config, folder));
    }
    for (const Json& info : as_card_list(field_of(fields, "dataset_info"))) {
      if (!field_of(info, "features").is_array()) continue;
      card.features[info.value("config_name", "default")] = card_features(info.at("features"));
    }
  });
  return card;
}

std::string DatasetCard::config_of(const Path& file) const {
  if (configs.empty()) return features.size() == 1 ? features.begin().key() : "";
  std::vector<std::string> owners;
  for (const CardConfig& config : configs) {
    const Path relative = file.lexically_relative(config.folder);
    bool has_it = config.splits.empty() && !relative.string().starts_with("..");
    for (const CardConfig::Split& split : config.splits) {
      has_it |= std::ranges::any_of(split.patterns, [&](const std::string& pattern) {
        return fits_card_pattern(relative, pattern);
      });
    }
    if (has_it) owners.push_back(config.name);
  }
  const auto is_like_first = [&](const std::string& name) {
    return field_of(features, name) == field_of(features, owners.front());
  };
  return !owners.empty() && std::ranges::all_of(owners, is_like_first) ? owners.front() : "";
}

bool fits_card_pattern(const Path& relative, const std::string& pattern) {
  const std::vector<Path> names(relative.begin(), relative.end());
  // By a count of names: whether the pattern so far can take just so many.
  std::vector<bool> takes(names.size() + 1);
  takes[0] = true;
  for (const Path& part : Path(pattern).lexically_normal()) {
    std::vector<bool> next(takes.size());
    for (std::size_t count = 0; count < next.size(); ++count) {
      if (part == "**") {
        next[count] = takes[count] || (count > 0 && next[count - 1]);
      } else if (count > 0 && takes[count - 1]) {
        next[count] = fnmatch(part.c_str(), names[count - 1].c_str(), 0) == 0;
      }
    }
    takes = std::move(next);
  }
  return takes.back();
}

}  // namespace lockstep
