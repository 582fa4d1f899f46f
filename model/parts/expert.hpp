#pragma once

#include "model/parts/linear.hpp"
#include "model/parts/nonlinearity.hpp"

namespace lockstep {

/// The rows of one micro-batch that have come to some experts. `input` and `d_output` have the type
/// of the pass, `result` has its `product_type`, and the two columns are fp32.
struct ExpertRows {
  Matrix input;
  Matrix result;   ///< Written: the output before its weight, or the input's gradient.
  Matrix up = {};  ///< Where the first layer's output is kept. Without, it is recomputed.
  /// For a backward pass: the gradient of the weighted output, which it overwrites.
  Matrix d_output = {};
  Matrix weights = {}, d_weights = {};

  ExpertRows part(Index first, Index count) const {
    const auto cut = [&](const Matrix& all) { return all.row_range(first, count); };
    return {cut(input), cut(result), cut(up), cut(d_output), cut(weights), cut(d_weights)};
  }
};

/// down(nonlinearity(up(x)))
struct Expert {
  Linear up;
  Nonlinearity nonlinearity;
  Linear down;

  /// It is also enough for several experts with so many rows in all.
  Index scratch_bytes(Arithmetic arithmetic, Index rows) const;
};

/// Experts of one block whose rows follow each other. It changes no bit which of them go together.
/// They read nothing of the pass's micro-batch, so any rank may run them.
class ExpertGroup {
 public:
  void add(const Expert& expert, Index rows);
  Index rows() const { return rows_; }

  void forward(Pass pass, const ExpertRows& rows) const;
  void backward(Pass pass, const ExpertRows& rows) const;

 private:
  struct Member {
    const Expert* expert;
    Index first_row, rows;

    Matrix part_of(const Matrix& all) const { return all.row_range(first_row, rows); }
  };
  using Which = Linear Expert::*;

  const Expert& any() const { return *members_.front().expert; }
  bool can_fuse(const Pass& pass, Which layer) const;
  // As `Linear`'s functions, for each member.
  void project(const Pass& pass, Which layer, const Matrix& x, const Matrix& y) const;
  void input_gradient(const Pass& pass, Which layer, const Matrix& dy, const Matrix& dx) const;
  void add_weight_gradients(const Pass& pass, Which layer, const Matrix& x, const Matrix& dy) const;

  std::vector<Member> members_;
  Index rows_ = 0;
};

}  // namespace lockstep
