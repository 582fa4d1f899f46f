#pragma once

#include <algorithm>
#include <initializer_list>
#include <vector>

#include "model/core/batch.hpp"
#include "model/core/carver.hpp"
#include "model/core/device.hpp"
#include "model/core/gpus.hpp"
#include "model/kernels/attention_mask.hpp"

namespace lockstep {

struct AttentionShape {
  Index heads = 0;
  Index key_heads = 0;
  Index head_size = 0;

  Index query_width() const { return heads * head_size; }
  Index key_width() const { return key_heads * head_size; }
  Index whole_width() const { return query_width() + 2 * key_width(); }
};

/// How a back end's kernels want their work cut, and the scratch memory that they need. Like the
/// precision, it decides memory and bits.
struct KernelNeeds {
  /// The targets that a head projects at once. Each tile is a pass over its weights.
  Index tile_targets;
  static constexpr Index fewest_tile_targets = 512;  ///< Of any back end.
  /// A head adds up its tiles' weight gradients in fp32, in order, to make one term.
  bool sums_tiles;
  /// Rows of logits are padded to a multiple of this many.
  Index logit_alignment;
  /// Layers with one input are one product, so their outputs should lie side by side.
  bool joins_products;
  /// A weight's gradient passes through fp32 memory and `add_terms`, not `add_weight_gradient`.
  bool stages_weight_terms;
  /// In bf16, a product does the work that follows it before it writes its result.
  bool fuses_products;
  /// Logits, and the gradient of a sublayer's input, have the type of the pass and not fp32.
  bool narrows_products;
  /// A norm before a sublayer saves its output, so that the backward pass need not repeat it.
  bool saves_norms;
  /// Products honour `Operand::has_lone_rows`. Otherwise a row's bits follow the product's shape.
  bool keeps_rows_apart;
  /// With chunks, attention takes so many tokens times heads at once. It keeps all threads busy,
  /// and changes no bit.
  Index head_tokens_in_a_call;

  /// For `NormGradients::scratch`, and for `Kernels::add_row_sum`.
  Index (*norm_scratch_floats)(Index rows, Index columns);
  Index (*row_sum_scratch_floats)(Index rows, Index columns);
  /// For `AttentionGradients::scratch`.
  Matrix (*carve_attention_scratch)(Carver& memory, Index tokens, const AttentionShape&);
  /// For `Attention::workspace`.
  Index (*attention_workspace_bytes)(DType, BatchSize, const AttentionShape&, const AttentionMask&);
  /// Rows that attention gives to a kernel compiled for their length, in data whose longest row is
  /// given: one length for each such kernel. Full micro-batches have another, and the rest share
  /// one.
  std::vector<Index> (*compiled_row_lengths)(Index longest_row);
};

/// The kernels of a GPU with sm_90 need no memory that those of the others do not.
enum class BackEnd { cpu, gpu, hopper };

inline BackEnd gpu_back_end() {
  return built_architecture() == 90 ? BackEnd::hopper : BackEnd::gpu;
}
inline BackEnd native_back_end() {
  return Device::shares_host_memory() ? BackEnd::cpu : gpu_back_end();
}

/// Every build knows those of every back end, so that it can plan for any.
const KernelNeeds& needs_of(BackEnd back_end);

inline bool is_in_whole_pieces(const Matrix& matrix) {
  return matrix.columns % 8 == 0 && matrix.stride % 8 == 0 &&
         reinterpret_cast<std::uintptr_t>(matrix.data) % 16 == 0;
}

/// All that a model's parts may know of how they are computed.
struct Arithmetic {
  Arithmetic(DType type, BackEnd back_end) : dtype(type), needs(needs_of(back_end)) {}

  /// Of weights and of the inputs of matrix products. The residual stream, sums and weight
  /// gradients are always fp32.
  DType dtype;
  const KernelNeeds& needs;
  bool is_chunked = false;  ///< Micro-batches are cut into chunks; see model/parts/mixer.hpp.

  /// See `KernelNeeds::narrows_products`.
  DType product_type() const { return needs.narrows_products ? dtype : DType::fp32; }

  /// Whether these may be arguments of a fused product. Their rows must be whole, aligned pieces of
  /// 16 bytes, which follows from their shapes in every layout.
  bool can_fuse(std::initializer_list<Matrix> matrices) const {
    return needs.fuses_products && dtype == DType::bf16 &&
           std::all_of(matrices.begin(), matrices.end(), is_in_whole_pieces);
  }
  /// Whether a weight's gradient from so many tokens skips fp32 memory on a GPU. With fewer,
  /// sharing a pass over the sums saves more.
  bool fuses_weight_term(Index tokens) const { return can_fuse({}) && tokens >= 3072; }
};

}  // namespace lockstep
