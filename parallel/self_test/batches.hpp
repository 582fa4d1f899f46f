#pragma once

#include "parallel/self_test/self_test.hpp"

namespace lockstep::self_test {

enum class Purpose { train, evaluate, generate };

struct MadeBatch {
  Purpose purpose;
  MicroBatch batch;
};

/// Made-up micro-batches that lead to every kernel that the real ones will: the largest of each
/// data set, a row for each length that attention is compiled for, and a few short unequal rows.
std::vector<MadeBatch> batches_for(const Workload& work, const Usage& usage);

}  // namespace lockstep::self_test
