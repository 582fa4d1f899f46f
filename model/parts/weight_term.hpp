#pragma once

#include <vector>

#include "model/parts/pass.hpp"

namespace lockstep {

/// fp32 terms that wait for those of a unit's next micro-batches, so that one pass over the integer
/// sums adds them all. The terms of the last micro-batch need no room here: each takes the waiting
/// ones along.
class HeldTerms {
 public:
  HeldTerms() = default;
  HeldTerms(std::byte* memory, Index bytes) : memory_(memory), bytes_(bytes) {}

  /// The room that a term of so many elements takes.
  static Index bytes_of(Index elements);

  /// Calls `backward(i)` for so many micro-batches. Afterwards all their terms have been added.
  template <class Backward>
  void add_together(const Compute& compute, Index micro_batches, const Backward& backward) {
    used_ = 0;
    for (Index i = 0; i < micro_batches; ++i) {
      expects_more_ = i + 1 < micro_batches;
      backward(i);
    }
    for (const Terms& terms : waiting_) compute.kernels.add_terms(compute.space, terms);
    waiting_.clear();
  }

 private:
  friend class WeightTerm;

  /// Null if the term cannot wait.
  void* take_room(Index elements);
  /// Those that wait for the same tensors as `terms` move there.
  void hand_over(Terms& terms);

  std::byte* memory_ = nullptr;
  Index bytes_ = 0;
  Index used_ = 0;
  bool expects_more_ = false;
  std::vector<Terms> waiting_;
};

/// One micro-batch's gradient of some weights, where the kernels stage it in fp32.
class WeightTerm {
 public:
  /// It takes its size from `scratch` even if it lies elsewhere, so nothing else moves.
  WeightTerm(const Pass& pass, Carver& scratch, Index rows, Index columns);

  /// To be written before `add_to`.
  const Matrix& matrix() const { return matrix_; }
  /// The tensors lie end to end in the matrix.
  void add_to(std::vector<Terms::Tensor> tensors) const;
  void add_to(TensorId tensor) const {
    add_to({Terms::Tensor{matrix_.rows * matrix_.columns, pass_.gradient(tensor)}});
  }

 private:
  const Pass& pass_;
  Matrix matrix_;
  bool waits_ = false;
};

}  // namespace lockstep
