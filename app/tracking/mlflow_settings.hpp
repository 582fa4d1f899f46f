#pragma once

#include "app/options/options.hpp"

namespace lockstep {

/// Where a run is tracked, from `--mlflow` and from the variables that MLflow's own client reads.
struct MlflowSettings {
  std::string server;  ///< Without credentials and a last slash, so it may be shown.
  std::string user;
  std::string password;
  std::string token;  ///< Empty if there is a password.
  std::string workspace;
  std::string experiment_name;
  std::string experiment_id;
  std::string server_certificates;
  std::string client_certificate;
  bool verifies_server = true;

  /// Nothing for a run that is not tracked. A fault is an input error if `--mlflow` asks for
  /// tracking, and only a warning if the environment does, which may be meant for other programs.
  static std::optional<MlflowSettings> read(const Options& options);
};

}  // namespace lockstep
