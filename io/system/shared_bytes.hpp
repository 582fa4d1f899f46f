#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "model/core/numbers.hpp"

namespace lockstep {

/// Memory that other processes of this host may map. It goes with the last of them, however that
/// ends. Copies share it.
class SharedBytes {
 public:
  SharedBytes() = default;
  /// Pages are taken only as they are written.
  SharedBytes(Index size, bool is_for_others);
  /// Frees each piece once it is copied.
  static SharedBytes of(std::deque<std::string> pieces, bool is_for_others);
  /// Read-only. None if this process cannot reach the memory of that `name`, as in a container of
  /// its own.
  static std::optional<SharedBytes> open(const std::string& name);

  const std::string& name() const { return name_; }
  std::span<char> bytes() const { return {start_.get(), static_cast<std::size_t>(size_)}; }

  int users = 1;  ///< The processes that map it.

 private:
  std::shared_ptr<char> start_;
  Index size_ = 0;
  std::string name_;
};

}  // namespace lockstep
