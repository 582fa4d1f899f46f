#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/core/batch.hpp"

namespace lockstep {

/// What an adapter holds of the embedding or of the head: all of it, some tokens' rows, or nothing.
struct HeldTable {
  bool is_whole = false;
  std::vector<Token> tokens = {};
};

/// With PEFT's meanings: a targeted layer adds alpha / rank * B A dropout(x) to its output.
struct LoraSettings {
  Index rank = 0;  ///< With 0 there are no adapters, and every weight is trained.
  double alpha = 8;
  double dropout = 0;
  /// Whole names of modules, or their endings after a dot. None, or `all-linear`, means all.
  std::vector<std::string> targets = {};

  /// PEFT's `target_parameters`. If an adapter has said them, they alone name experts and routers.
  std::optional<std::vector<std::string>> parameters = {};
  /// PEFT gives an expert's joined gate and up layer twice the rank, if both were named.
  Index joined_rank_factor = 1;
  HeldTable embedding = {}, head = {};
  bool keeps_tied = false;         ///< Or else a whole table is a copy that one of the two uses.
  std::vector<Token> tokens = {};  ///< Their rows of both tables are trained too.
};

}  // namespace lockstep
