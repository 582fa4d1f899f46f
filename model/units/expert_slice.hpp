#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "model/parts/expert.hpp"
#include "model/parts/routing.hpp"
#include "model/units/unit.hpp"

namespace lockstep {

/// Consecutive experts of the block before it. They add their weighted outputs to the last plane of
/// the stream in the order of their numbers, and their inputs' gradients in the opposite order. So
/// it changes no bit how a block's experts are cut into slices, or on which rank each one runs.
class ExpertSlice : public Layer {
 public:
  /// Each expert has equally many tensors in each group, one expert after another.
  ExpertSlice(std::vector<GroupId> groups, const RoutingShape& shape, Index first,
              std::vector<Expert> experts)
      : Layer(std::move(groups)), shape_(shape), first_(first), experts_(std::move(experts)) {}

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const override;
  double share_of_tokens() const override {
    return static_cast<double>(shape_.chosen) / static_cast<double>(shape_.experts);
  }
  Index output_planes() const override { return 0; }
  void forward(Pass pass, const Matrix& input, const Matrix& output) const override;
  void backward(Pass pass, const Matrix& input, const Matrix& gradient) const override;

  // The same in steps, for rows that travel to their experts.

  Index first() const { return first_; }
  Index count() const { return std::ssize(experts_); }
  /// Ranks take consecutive experts, so the last ranks may get fewer, or none.
  Index experts_for_each(Index ranks) const { return ceil_div(count(), ranks); }
  /// Consecutive experts that run together. All numbers here are those in the block.
  struct Run {
    Index first, end;
    ExpertGroup group;
  };
  /// Cuts experts into runs, in order. None has no rows, or more than `most_rows`, which scratch
  /// memory must have been planned for.
  std::vector<Run> runs(Arithmetic arithmetic, Index first, Index end, Index most_rows,
                        const std::function<Index(Index)>& rows_of) const;
  /// Fills in the inputs of so many rows from `first_row` on. `gradient` is for a backward pass.
  static void gather(const Pass& pass, Index first_row, const Matrix& gradient,
                     const ExpertRows& rows);
  static void add_outputs(const Pass& pass, Index number, const Matrix& result,
                          const Matrix& output);
  void begin_backward(const Pass& pass) const;
  static void add_gradients(const Pass& pass, Index number, const Matrix& result);

 private:
  std::vector<Run> runs_of(const Pass& pass) const;

  RoutingShape shape_;
  Index first_;
  std::vector<Expert> experts_;
};

}  // namespace lockstep
