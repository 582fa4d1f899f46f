#pragma once

#include <optional>
#include <string_view>

#include "io/file.hpp"

namespace lockstep {

/// The `--out` folder of a run, held by the one rank that writes it.
class RunFolder {
 public:
  /// Refuses a folder that holds any part of another run. It changes nothing.
  static void require_free(const Path& folder);

  /// Claims the folder by writing `recipe.yaml`; of two jobs that try at once, one fails.
  RunFolder(const Path& folder, std::string_view recipe);

  /// Each appends one line of JSON, unbuffered, so that a killed run keeps what it logged.
  void log_step(const std::string& line) const { metrics_.append(line + "\n"); }
  void log_evaluation(const std::string& line);

  void write_resources(const std::string& line) const {
    write_new_file(folder_ / "resources.json", line + "\n");
  }

  Path model_folder() const { return folder_ / "model"; }

 private:
  Path folder_;
  File metrics_;
  std::optional<File> evaluations_;
};

}  // namespace lockstep
