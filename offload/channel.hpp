#pragma once

#include <exception>
#include <mutex>
#include <vector>

#include "offload/mover.hpp"
#include "offload/stream.hpp"
#include "offload/traffic.hpp"

namespace lockstep {

/// What a rank's channels share: their memory, the count of what they moved, and their first fault.
///
/// After a fault all copies and updates end at once, doing nothing. The rank can so keep joining
/// collectives until all ranks agree to stop, which must happen before any result is used.
class CopyEngine {
 public:
  CopyEngine(Arena& arena, std::optional<Stress> stress) : arena_(arena), stress_(stress) {}

  Arena& arena() const { return arena_; }
  /// Another one for each stream.
  std::optional<Stress> next_stress();

  void count(const Traffic& moved);
  Traffic traffic() const;

  /// Runs `action` unless there has been a fault, and keeps its exception as one.
  void guard(const std::function<void()>& action);
  std::exception_ptr fault() const;

 private:
  Arena& arena_;
  std::optional<Stress> stress_;
  mutable std::mutex mutex_;
  Traffic traffic_;
  std::exception_ptr fault_;
};

/// A stream of copies. Each starts after its event and after the kernels launched before it. In a
/// dry run they are only counted.
class Channel {
 public:
  Channel(CopyEngine& engine, bool staging)
      : engine_(engine), mover_(engine.arena(), staging), stream_(engine.next_stress()) {}

  Event copy(std::vector<Copy> copies, const Event& after, Narrowing narrowing = {});
  Event fill(const Extent& device, unsigned char value, const Event& after);
  const Event& end() const { return stream_.end(); }

 private:
  Event submit(std::function<void()> task, const Traffic& moved, const Event& after);

  CopyEngine& engine_;
  Mover mover_;
  Stream stream_;
};

}  // namespace lockstep
