#pragma once

#include <optional>
#include <span>

#include "model/core/device.hpp"
#include "model/core/matrix.hpp"

namespace lockstep {

/// Where logits come for sampling. A GPU writes pinned memory several times as fast as other.
class HostLogits {
 public:
  /// Returns the rows end to end. They last until the next call.
  std::span<const float> take(const ExecSpace& space, const Matrix& logits) {
    const Index count = logits.rows * logits.columns;
    if (!memory_ || count > room_) {
      memory_.reset();
      memory_ = Buffer::on_host("logits", count * Index{sizeof(float)});
      room_ = count;
    }
    const std::span all(reinterpret_cast<float*>(memory_->data()), count);
    const Index at_once = logits.stride == logits.columns ? logits.rows : 1;
    for (Index row = 0; row < logits.rows; row += at_once) {
      const std::span part = all.subspan(row * logits.columns, at_once * logits.columns);
      download(space, logits.floats(row), part);
    }
    return all;
  }

 private:
  std::optional<Buffer> memory_;
  Index room_ = 0;
};

}  // namespace lockstep
