#pragma once

#include <memory>

#include "model/parts/dropout_site.hpp"
#include "model/parts/mixer.hpp"
#include "model/parts/norm.hpp"

namespace lockstep {

enum class NormPlace {
  before,     ///< x + factor dropout(sublayer(norm(x)))
  on_branch,  ///< x + factor dropout(norm(sublayer(x)))
  around,     ///< x + factor dropout(second_norm(sublayer(norm(x))))
  after,      ///< norm(x + factor dropout(sublayer(x)))
};

/// The residual stream's gradient in the type of the pass. A norm's backward pass can write it for
/// the branch before its own, which then need not read the gradient to round it.
struct RoundedGradient {
  Matrix room;             ///< From `carve_rounded`.
  bool is_given = false;   ///< It holds the gradient of this branch's output.
  bool is_wanted = false;  ///< It is to hold that of this branch's input.
};

/// One branch of a block.
struct Residual {
  NormPlace place;
  Norm norm;
  std::unique_ptr<Sublayer> sublayer;
  Norm second_norm = {};
  DropoutSite dropout = {};
  float factor = 1;

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const;
  /// The branch is added to `base`, which is the input unless branches run side by side.
  void forward(Pass pass, const Matrix& input, const Matrix& base, const Matrix& output) const;
  /// Adds to `gradient`. That is also the output's gradient, `given`, unless branches run side by
  /// side.
  void backward(Pass pass, const Matrix& input, const Matrix& given, const Matrix& gradient,
                const RoundedGradient& copy) const;

  bool mixes() const { return dynamic_cast<const Mixer*>(sublayer.get()) != nullptr; }
  bool norms_input() const { return place == NormPlace::before || place == NormPlace::around; }
  /// Null if the sublayer's output has none.
  const Norm* branch_norm() const {
    if (place == NormPlace::around) return &second_norm;
    return place == NormPlace::on_branch ? &norm : nullptr;
  }
  bool scales(const Pass& pass) const { return factor != 1 || dropout.by_token(pass).is_on(); }
};

}  // namespace lockstep
