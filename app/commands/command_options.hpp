#pragma once

#include "app/options/options.hpp"

// The options that are no part of a recipe, a layout or a run.

namespace lockstep {

struct LaunchOptions {
  std::string config;
  std::optional<std::chrono::duration<double>> hang_timeout;
  std::optional<bool> shows_progress;

  void declare(OptionList& list);
};

struct EvalOptions {
  Path answers;
  Path predictions;

  void declare(OptionList& list);
};

struct PlanOptions {
  int ranks = 0;
  std::optional<int> ranks_per_node;
  bool prints_json = false;

  void declare(OptionList& list);
};

struct PrepareOptions {
  Index shown_rows = 0;
  bool shows_text = false;

  void declare(OptionList& list);
};

struct VerifyOptions {
  Index steps = 0;
  std::string replayed;

  void declare(OptionList& list);
};

struct ExportOptions {
  bool merges = false;
  Index file_bytes = 0;

  void declare(OptionList& list);
};

struct ReportOptions {
  std::string page;

  void declare(OptionList& list);
};

}  // namespace lockstep
