#pragma once

#include <map>
#include <string>

#include "model/core/errors.hpp"
#include "model/core/numbers.hpp"

namespace lockstep::self_test {

/// It names a kernel and its shape, and says what differed.
class Fault : public Error {
 public:
  using Error::Error;
};

/// What has passed.
struct Findings {
  Index shapes = 0;
  /// By kernel, the largest share of its tolerance that an element has used.
  std::map<std::string, double> closest;
};

}  // namespace lockstep::self_test
