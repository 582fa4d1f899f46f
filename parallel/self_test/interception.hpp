#pragma once

#include "parallel/self_test/examiner.hpp"

namespace lockstep::self_test {

/// While it exists, its `kernels` hand each call to an examiner, and leave no result that means
/// anything. They skip a kernel that is the portable one itself, since that has no twin.
class Interception {
 public:
  explicit Interception(Examiner& examiner);
  Interception(const Interception&) = delete;
  Interception& operator=(const Interception&) = delete;
  ~Interception();

  const Kernels& kernels() const { return kernels_; }

 private:
  Kernels kernels_ = {};
};

}  // namespace lockstep::self_test
