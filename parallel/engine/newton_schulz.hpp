#pragma once

#include "model/parts/pass.hpp"

namespace lockstep {

/// Muon's iteration, which brings a matrix's singular values near 1 and keeps its singular vectors.
struct NewtonSchulz {
  static constexpr int usual_iterations = 5;

  static Index scratch_bytes(Arithmetic arithmetic, const TensorSpec& tensor);
  static double operations(const TensorSpec& tensor);
  /// In place, on a dense bf16 matrix.
  static void run(const Compute& compute, const Matrix& matrix, Carver scratch,
                  int iterations = usual_iterations);
};

}  // namespace lockstep
