#pragma once

#include "io/run/run_log.hpp"

namespace lockstep {

/// The history in a `trainer_state.json` of transformers, under the names of Lockstep's logs.
struct TrainerState {
  static constexpr const char* file_name = "trainer_state.json";

  StepLog metrics;  ///< A loss is the mean over the steps since the one before it.
  StepLog evaluations;
  Json settings = Json::object();  ///< Its plain fields, such as `max_steps`.

  static TrainerState read(const Path& file);
};

}  // namespace lockstep
