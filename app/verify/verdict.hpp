#pragma once

#include "app/job/job.hpp"
#include "io/text/text.hpp"

namespace lockstep {

/// What `verify` found, as rank 0 knows it.
// NOLINTNEXTLINE(bugprone-exception-escape): moving a Json cannot throw
struct Verdict {
  nlohmann::ordered_json fields;
  bool agree = true;
  std::string words;

  void record_difference(Index step, const std::string& what) {
    agree = false;
    fields["differing_step"] = step;
    fields["difference"] = printable(what);
    words = "the bits differ in step " + std::to_string(step) + ": " + what;
  }
};

/// Both are collective, and take a job that has not started.
Verdict compare_with_plain_layout(Job& job, Index steps);
Verdict replay(Job& job, const Path& path, Index steps);

}  // namespace lockstep
