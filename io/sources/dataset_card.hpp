#pragma once

#include <string>
#include <vector>

#include "io/text/json.hpp"

namespace lockstep {

/// One of the `configs` in a card.
struct CardConfig {
  struct Split {
    std::string name;
    std::vector<std::string> patterns;  ///< Within `folder`.
  };

  std::string name;
  Path folder;
  bool is_default = false;
  std::vector<Split> splits = {};   ///< None if the names of the files tell them.
  std::string unread_setting = {};  ///< One that would change the rows, if it has any.
};

/// What the YAML at the top of a data set's README.md says.
struct DatasetCard {
  std::vector<CardConfig> configs;
  /// For each config with features, those in the form that dataset_info.json gives them. Only the
  /// names of classes are filled in.
  Json features = Json::object();

  /// It is empty if the folder has no card.
  static DatasetCard read(const Path& folder);
  /// Empty if no config has the file, or if several with different features do.
  std::string config_of(const Path& file) const;
};

/// As in a card: `*` stays within a name, and `**` stands for any number of folders.
bool fits_card_pattern(const Path& relative, const std::string& pattern);

}  // namespace lockstep
