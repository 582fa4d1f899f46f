#pragma once

#include <optional>
#include <set>

#include "parallel/self_test/findings.hpp"
#include "parallel/self_test/samples.hpp"

namespace lockstep::self_test {

/// Tries calls of tuned kernels in the memory that they name, which it overwrites. It throws a
/// `Fault` for one that fails.
class Examiner {
 public:
  using Call = std::function<void(const Kernels&)>;

  /// It looks for stray writes only within `free_memory`, which must hold nothing of value.
  Examiner(const ExecSpace& space, const Kernels& tuned, Setting setting,
           std::span<std::byte> free_memory);

  /// Does nothing for a signature that it has seen.
  void examine(const Trial& trial, const Call& call);

  const Kernels& tuned() const { return tuned_; }
  const Setting& setting() const { return setting_; }
  const Findings& findings() const { return findings_; }

 private:
  using Arguments = std::vector<const Argument*>;

  void try_call(const Trial& trial, const Call& call);
  /// The gaps between its rows, and a row's worth before and after it.
  std::vector<Grid> surroundings_of(const Grid& grid) const;
  /// Gives their first values to all arguments, or to those that a call has changed.
  void fill(const Arguments& arguments, bool only_changed) const;
  inspection::Survey survey(const std::vector<Grid>& grids) const;
  /// Refuses a NaN.
  std::vector<std::uint64_t> checksums_of(const std::vector<const Sample*>& results) const;
  std::vector<Expectation> ask_twin(const Trial& trial, const Call& call,
                                    const std::vector<Sample>& samples) const;
  Carver room(Index bytes);

  const ExecSpace& space_;
  const Kernels& tuned_;
  Setting setting_;
  std::span<std::byte> free_memory_;
  Buffer survey_;
  std::optional<Buffer> room_;
  Index room_bytes_ = 0;
  std::set<std::pair<std::string, std::vector<Index>>> seen_;
  Findings findings_;
};

}  // namespace lockstep::self_test
