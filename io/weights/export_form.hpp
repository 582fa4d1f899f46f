#pragma once

#include <string>
#include <vector>

#include "io/weights/safetensors.hpp"

namespace lockstep {

/// What an export takes over from the model that a run began with. It travels among the export's
/// companions, and so in checkpoints, but is not written to the folder.
struct ExportForm {
  static constexpr const char* file_name = "export_form.json";

  FileForm form = {};
  Path source = {};                       ///< The folder that has the carried tensors.
  std::vector<std::string> carried = {};  ///< Their names.

  static ExportForm of(const SafetensorsReader& weights);
  static ExportForm among(const SmallFiles& companions);
  /// It adds nothing for files that have the tensors as they are.
  void add_to(SmallFiles& companions) const;

  /// Refuses a source that no longer has the carried tensors.
  SafetensorsReader open_source() const;
};

}  // namespace lockstep
