#pragma once

#include <string>
#include <vector>

#include "io/sources/data_entry.hpp"
#include "io/sources/dataset_card.hpp"

namespace lockstep {

/// The part of a folder or data set that is asked for.
struct SplitRequest {
  std::string name;    ///< Without the config and split.
  std::string config;  ///< Empty for the default.
  std::string split;   ///< Empty for the one that suits `use`.
  DataUse use;
  TextUnit text_unit;

  bool reads_any_text() const { return text_unit != TextUnit::by_ending; }
  /// Settles `config`, or refuses. In "NAME:WORD" the word may be a config too.
  void choose_config(const std::vector<std::string>& names, const std::string& usual);
  const CardConfig& choose_config(const DatasetCard& card);
};

struct DataSplit {
  std::string name;
  std::vector<Path> files;
};

/// Its notes name the other splits. Refuses a split that is not there, and lists those that are.
DataEntry choose_split(const std::vector<DataSplit>& splits, const SplitRequest& request);

}  // namespace lockstep
