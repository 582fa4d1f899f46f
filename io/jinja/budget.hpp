#pragma once

#include <cstddef>

namespace lockstep::jinja {

/// What one rendering may use, which grows with its input. It binds the thread that makes it, so
/// that every operation on values can be charged. Running out is an input error.
class Budget {
 public:
  explicit Budget(std::size_t input_bytes);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  void step();
  void check_output(std::size_t bytes) const;
  /// Charges the thread's budget, if it has one, for bytes that are about to be read or written.
  static void spend(std::size_t bytes);
  /// The same, `count` times over, however large that is.
  static void spend_each(std::ptrdiff_t count, std::size_t bytes);

 private:
  std::size_t most_steps_;
  std::size_t most_output_;
  std::size_t most_bytes_;
  std::size_t steps_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace lockstep::jinja
