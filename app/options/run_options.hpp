#pragma once

#include "app/options/options.hpp"
#include "io/system/file.hpp"

namespace lockstep {

/// How often something happens during a run.
struct Cadence {
  Index steps = 0;
  bool each_epoch = false;
  double seconds = 0;

  bool counts_steps() const { return steps > 0 || each_epoch; }
  bool is_set() const { return counts_steps() || seconds > 0; }
  bool falls_on(Index step, bool ends_epoch = false) const {
    return (steps > 0 && step % steps == 0) || (each_epoch && ends_epoch);
  }
  std::string text() const;
};

/// When a run evaluates, saves, checks and stops, and where it writes. None of it changes a result.
struct RunOptions {
  Path folder;
  Cadence eval_every;
  Cadence save_every;
  std::string best_metric;  ///< Empty if the last step is the one to export.
  Index keep = 0;           ///< 0 keeps all.
  bool keep_is_given = false;
  Index stop_after = 0;  ///< 0 if it is left out.
  std::optional<std::chrono::duration<double>> time_limit;
  bool allows_recipe_change = false;
  std::optional<DType> export_dtype;
  bool exports_base = true;
  Cadence check_every;
  Cadence spot_check_every;
  Index traced_steps = 0;
  std::optional<double> peak_teraflops;
  std::string mlflow;  ///< As it was typed, so it may hold a password.

  void declare(OptionList& list);
  static RunOptions read(const Options& options);
  /// The options that all ranks must have in common, and their values.
  std::vector<std::pair<std::string, std::string>> shared_part() const;
};

}  // namespace lockstep
