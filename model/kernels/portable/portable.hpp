#pragma once

#include "model/core/kokkos.hpp"
#include "model/kernels/kernels.hpp"

namespace lockstep::portable {

/// Each fills in the kernels that its file defines.
void install_linear(Kernels& kernels);
void install_fused_products(Kernels& kernels);
void install_elementwise(Kernels& kernels);
void install_rowwise(Kernels& kernels);
void install_attention(Kernels& kernels);
void install_routing(Kernels& kernels);
void install_recurrence(Kernels& kernels);
void install_optimizer(Kernels& kernels);

LOCKSTEP_INLINE float element(const Operand& operand, Index i, Index j) {
  return operand.transposed ? operand.matrix.load(j, i) : operand.matrix.load(i, j);
}

LOCKSTEP_INLINE float product_element(const Operand& a, const Operand& b, Index i, Index j) {
  float sum = 0;
  for (Index k = 0; k < a.columns(); ++k) sum = fmaf(element(a, i, k), element(b, k, j), sum);
  return sum;
}

LOCKSTEP_INLINE Fixed checked_term(const Accumulator& accumulator, float term) {
  if (within(term, accumulator.limit)) return accumulator.convert(term);
  Kokkos::atomic_fetch_max(accumulator.rejected, magnitude_bits(term));
  return 0;
}

LOCKSTEP_INLINE void add_atomically(const Accumulator& accumulator, Index index, float term) {
  // CUDA has a native 64-bit atomic addition for this type only; the bits are the same.
  using Word = unsigned long long;
  Kokkos::atomic_add(reinterpret_cast<Word*>(accumulator.sums + index),
                     static_cast<Word>(checked_term(accumulator, term)));
}

/// The row of the batch that holds `token`.
LOCKSTEP_INLINE Index row_of(const std::int32_t* row_starts, Index rows, Index token) {
  Index low = 0;
  for (Index high = rows; high - low > 1;) {
    const Index middle = (low + high) / 2;
    (row_starts[middle] <= token ? low : high) = middle;
  }
  return low;
}

}  // namespace lockstep::portable
