#include "offload/channel.hpp"

#include "model/core/random.hpp"
#include "offload/activity.hpp"

namespace lockstep {

std::optional<Stress> CopyEngine::next_stress() {
  if (stress_) stress_->seed = RandomStream(stress_->seed).bits(0);
  return stress_;
}

void CopyEngine::count(const Traffic& moved) {
  const std::lock_guard lock(mutex_);
  traffic_.add(moved);
}

Traffic CopyEngine::traffic() const {
  const std::lock_guard lock(mutex_);
  return traffic_;
}

void CopyEngine::guard(const std::function<void()>& action) {
  try {
    if (!fault()) action();
  } catch (const std::exception&) {
    const std::lock_guard lock(mutex_);
    if (!fault_) fault_ = std::current_exception();
  }
}

std::exception_ptr CopyEngine::fault() const {
  const std::lock_guard lock(mutex_);
  return fault_;
}

Event Channel::copy(std::vector<Copy> copies, const Event& after, Narrowing narrowing) {
  if (copies.empty()) return after;
  Traffic moved;
  for (const Copy& each : copies) moved.add(Traffic::of(each));
  const Spent kind = moved.disk_read + moved.disk_written > 0 ? Spent::disk : Spent::copies;
  const auto move = [this, kind, all = std::move(copies), how = std::move(narrowing)] {
    const Busy busy(kind, "copy");
    mover_.move(all, how);
  };
  return submit(move, moved, after);
}

Event Channel::fill(const Extent& device, unsigned char value, const Event& after) {
  const auto task = [this, device, value] {
    const Busy busy(Spent::copies, "fill");
    mover_.fill(device, value);
  };
  return submit(task, {.within_device = device.bytes}, after);
}

Event Channel::submit(std::function<void()> task, const Traffic& moved, const Event& after) {
  if (engine_.arena().is_dry()) {
    engine_.count(moved);
    return {};
  }
  const auto run_and_count = [this, run = engine_.arena().after_kernels(std::move(task)), moved] {
    run();
    engine_.count(moved);
  };
  return stream_.submit([this, run_and_count] { engine_.guard(run_and_count); }, after);
}

}  // namespace lockstep
