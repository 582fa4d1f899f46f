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

  /// The place of a micro-batch or chunk among those whose terms are added together.
  struct Turn {
    Index number = 0;
    Index count = 1;

    /// Of so many in all, of which at most `most` go together.
    static Turn of(Index number, Index all, Index most) {
      return {number % most, std::min(most, all - number / most * most)};
    }
  };

  /// Calls `backward()`. After the last turn all terms have been added.
  template <class Backward>
  void add_in_turn(const Compute& compute, Turn turn, const Backward& backward) {
    if (turn.number == 0) used_ = 0;
    expects_more_ = turn.number + 1 < turn.count;
    backward();
    if (expects_more_) return;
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

/// Adds transpose(left) right as one term of tensors that lie end to end in it. On a GPU, `scratch`
/// needs room for that in fp32.
void add_weight_product(const Pass& pass, Carver scratch, const Matrix& left, const Matrix& right,
                        std::vector<Terms::Tensor> tensors);

}  // namespace lockstep
