#pragma once

#include <optional>
#include <string>

#include "io/text/json.hpp"

namespace lockstep {

/// PEFT loads the base that an adapter names as it finds it. An adapter whose base was quantised
/// only at load, or lacks its head's labels, therefore has that base in a folder inside its own.
/// This is the record of it in `base_config.json`.
struct OwnBase {
  /// It ends in a hash, so that the path of a run that has moved cannot lead to another base.
  std::string folder;
  std::string fingerprint;  ///< Of its matrices.
  std::string source;       ///< The model that they were made from, and its revision.
  std::string revision;
  std::string precision;  ///< The run's, by PyTorch's name. It decides the base's type.

  static std::optional<OwnBase> among(const SmallFiles& companions);
  static std::optional<OwnBase> of(const Path& adapter);
  void add_to(SmallFiles& companions) const;

  /// Makes the adapter among the `companions` name this base, once it lies in `adapter`.
  void name_in(SmallFiles& companions, const Path& adapter) const;
  /// The same for an adapter that is written without it. It names the source, unless PEFT would
  /// then compute with other weights.
  void name_as_absent_in(SmallFiles& companions, const Path& adapter) const;
};

}  // namespace lockstep
