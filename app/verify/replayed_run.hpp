#pragma once

#include "io/system/file.hpp"
#include "model/core/errors.hpp"

namespace lockstep {

/// The run that `--replay` names: `path` itself, or the one that this checkpoint lies in.
inline Path run_folder_of(const Path& path) {
  for (const Path& folder : {path, path / ".." / ".."}) {
    if (is_present(folder / "metrics.jsonl") && is_present(folder / "identity.json")) {
      return canonical(folder);
    }
  }
  throw InputError("--replay: expected a run or a checkpoint in one, but neither " + path.string() +
                   " nor a folder around it has metrics.jsonl and identity.json");
}

}  // namespace lockstep
