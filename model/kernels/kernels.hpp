#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/core/batch.hpp"
#include "model/core/carver.hpp"
#include "model/core/device.hpp"
#include "model/core/fixed_point.hpp"
#include "model/core/matrix.hpp"
#include "model/core/nf4.hpp"
#include "model/kernels/activation.hpp"
#include "model/kernels/attention.hpp"
#include "model/kernels/divergence.hpp"
#include "model/kernels/dropout.hpp"
#include "model/kernels/products.hpp"
#include "model/kernels/recurrence.hpp"
#include "model/kernels/routing.hpp"
#include "model/kernels/updates.hpp"

namespace lockstep {

class DeviceLink;

/// addend + factor * dropout(source + bias), element by element. The bias is one row.
struct Blend {
  Matrix source;
  Matrix bias = {};
  float factor = 1;
  Dropout dropout = {};
  Matrix addend = {};
};

/// function(gate) * input, element by element. A gate of one column stands for all, and with a
/// stride of 0 so does the one row of either.
struct Gating {
  Activation function;
  Matrix gate;
  Matrix input;

  LOCKSTEP_INLINE bool is_by_row() const { return gate.columns == 1; }
};

struct GatingGradients {
  Matrix output;  ///< Given.
  Matrix gate;    ///< Written.
  Matrix input;   ///< Written. It may be `output` itself.
};

/// RMSNorm, or with `centres` LayerNorm. The weight and the bias are one row each, or empty.
struct Norming {
  Matrix weight;
  float epsilon = 0;
  bool centres = false;
  Matrix bias = {};
  /// If it is given, each row of a matrix holds several rows of this width, such as a token's
  /// heads.
  Index width = 0;
  bool adds_one = false;  ///< The factors are 1 + weight.

  LOCKSTEP_INLINE Index width_in(const Matrix& matrix) const {
    return width > 0 ? width : matrix.columns;
  }
  Index rows_in(const Matrix& matrix) const {
    return matrix.rows * matrix.columns / width_in(matrix);
  }
  /// One of those rows, as a matrix.
  LOCKSTEP_INLINE Matrix row_of(const Matrix& matrix, Index row) const {
    const Index columns = width_in(matrix);
    const Index in_each = matrix.columns / columns;
    return {matrix.address(row / in_each, row % in_each * columns), matrix.dtype, 1, columns,
            columns};
  }
};

/// What a norm's backward pass writes must not overlap its input or `output`.
struct NormGradients {
  Matrix output;             ///< Given.
  Matrix input;              ///< Written.
  float* scratch = nullptr;  ///< `KernelNeeds::norm_scratch_floats`.
  Accumulator weight = {};   ///< It gets one term, if it has sums.
  Matrix addend = {};        ///< To the input's gradient. It is fp32, and may be `input` itself.
  Matrix rounded = {};       ///< Receives the same values as `input`, in its own type.
};

/// Terms of the same weights' gradient, each a dense fp32 array.
struct Terms {
  /// The most that a kernel adds in one pass over the sums.
  static constexpr int most_in_a_pass = 16;

  struct Tensor {
    Index elements = 0;
    Accumulator accumulator;
  };

  std::vector<const float*> values;
  std::vector<Tensor> tensors;  ///< They lie end to end in each term, as a joined product has them.
};

/// Whole blocks of a gradient's totals, and where they go as fp32. Each array starts on 16 bytes.
struct Rounding {
  const Fixed* totals = nullptr;
  Index blocks = 0;
  float* values = nullptr;
  double* lane_sums = nullptr;  ///< Scratch memory for `square_lanes` numbers a block.
  double* squares = nullptr;    ///< As from `block_squares`.
};

/// Quantised weights, and the dense matrix that they become. Transposed, its columns are in their
/// order.
struct Nf4Decoding {
  const Nf4Block* blocks = nullptr;
  DType rounding = DType::fp32;  ///< See `TensorSpec::nf4`.
  Operand out;

  /// In `out`, of the weight with this number.
  LOCKSTEP_INLINE Index place_of(Index weight) const {
    const Index rows = out.matrix.rows;
    return out.transposed ? weight % rows * out.matrix.columns + weight / rows : weight;
  }
};

/// Every operation of a training step. All pointers are to device memory and all arithmetic is in
/// fp32 or wider. A result depends on the values and shapes of the arguments alone, never on the
/// number of threads.
struct Kernels {
  /// Starts the libraries that the kernels call, so that the first step need not.
  void (*prepare)(const ExecSpace&);

  /// out = a b + addend. The addend has the type of `out`, and may be empty or `out` itself.
  /// With a stride of 0, its one row of biases stands for all.
  void (*matmul)(const ExecSpace&, Operand a, Operand b, Matrix addend, Matrix out);
  /// Adds transpose(output_gradient) input as one term.
  void (*add_weight_gradient)(const ExecSpace&, Matrix output_gradient, Matrix input,
                              Accumulator weight);
  /// Rounds each term by itself, so it changes no bit which terms are added together.
  void (*add_terms)(const ExecSpace&, const Terms&);
  /// Adds the sum of the rows as one term. `scratch` has `KernelNeeds::row_sum_scratch_floats`.
  void (*add_row_sum)(const ExecSpace&, Matrix rows, float* scratch, Accumulator bias);

  // Only a back end that `fuses_products` is given these six; see `Arithmetic::can_fuse`.
  /// As `matmul`.
  void (*matmul_sum)(const ExecSpace&, const Products&, Matrix addend, Matrix out);
  /// The products are the halves, and `right` is transposed. `activated` may be empty.
  void (*matmul_gated)(const ExecSpace&, const Products&, const GatedRows&);
  /// The products are the gradient of `activated`, which is written again.
  void (*matmul_gated_backward)(const ExecSpace&, const Products&, const GatedRows&,
                                Matrix halves_gradient);
  void (*matmul_cross_entropy)(const ExecSpace&, const ProjectedTargets&);
  /// Each is for several experts at once, and gives every one the bits that it would get alone.
  void (*matmul_each)(const ExecSpace&, const std::vector<LoneProduct>&);
  void (*add_weight_gradients)(const ExecSpace&, const std::vector<WeightProduct>&);

  void (*fill)(const ExecSpace&, float value, Matrix out);
  /// `out` may be the source or the addend.
  void (*blend)(const ExecSpace&, const Blend&, Matrix out);
  void (*convert)(const ExecSpace&, Matrix source, Matrix out);
  /// out[i] = table[indices[i]]
  void (*gather_rows)(const ExecSpace&, Matrix table, const std::int32_t* indices, Matrix out);
  /// table[indices[i]] = source[i], for distinct indices.
  void (*scatter_rows)(const ExecSpace&, Matrix source, const std::int32_t* indices, Matrix table);
  /// table[indices[i]] += factors[i] source[i], for distinct indices. The table and the column of
  /// factors, which may be empty, are fp32.
  void (*add_rows)(const ExecSpace&, Matrix source, Matrix factors, const std::int32_t* indices,
                   Matrix table);
  /// Adds each row as a term of its token's embedding, unless that is `frozen_token`.
  void (*add_embedding_gradient)(const ExecSpace&, Matrix gradient, const Token* tokens,
                                 Token frozen_token, Accumulator table);

  void (*norm)(const ExecSpace&, Matrix input, const Norming&, Matrix out);
  void (*norm_backward)(const ExecSpace&, Matrix input, const Norming&, const NormGradients&);

  /// Writes each token's cosines, then sines. `frequencies` has a row for each row of the batch,
  /// which ends with a factor on them all.
  void (*rotary_table)(const ExecSpace&, Matrix frequencies, const std::int32_t* row_starts,
                       const std::int32_t* positions, Matrix table);
  /// Turns the start of every head, as wide as the table, in place: forwards for a direction of 1,
  /// back for -1.
  void (*rotate)(const ExecSpace&, Matrix table, float direction, Index head_size, Matrix heads);

  void (*attention)(const ExecSpace&, const Attention&);
  void (*attention_backward)(const ExecSpace&, const Attention&, const AttentionGradients&);
  void (*cached_attention)(const ExecSpace&, const CachedAttention&);
  void (*add_sinks)(const ExecSpace&, const Sinks&);

  void (*convolve)(const ExecSpace&, const Convolution&, Matrix out);
  void (*convolve_backward)(const ExecSpace&, const Convolution&, const ConvolutionGradients&);
  /// Keeps the last inputs of each row, `most_taps` - 1 side by side for each column. For rows that
  /// continue, by one token each, it also takes the place of `convolve`.
  void (*carry_convolution)(const ExecSpace&, const Convolution&, RowBounds, const Carried&,
                            Matrix out);
  void (*delta_rule)(const ExecSpace&, const DeltaRule&);
  void (*delta_rule_backward)(const ExecSpace&, const DeltaRule&, const DeltaGradients&);

  /// Writes the choices and, in fp32, each token's softmax and the weights of its choices.
  void (*route)(const ExecSpace&, const Route&, Matrix probabilities, Matrix weights);
  void (*route_backward)(const ExecSpace&, const Route&, const RouteGradients&);

  void (*activate)(const ExecSpace&, Activation, Matrix input, Matrix out);
  /// Also writes `out` again, unless that is empty. The two gradients may be one matrix.
  void (*activate_backward)(const ExecSpace&, Activation, Matrix input, Matrix out,
                            Matrix output_gradient, Matrix input_gradient);
  /// `out` may be the input.
  void (*gate)(const ExecSpace&, const Gating&, Matrix out);
  /// Also writes `out` again, unless that is empty.
  void (*gate_backward)(const ExecSpace&, const Gating&, Matrix out, const GatingGradients&);
  /// out = silu(gate) * up
  void (*swiglu)(const ExecSpace&, Matrix gate, Matrix up, Matrix out);
  /// Also writes `out` again, which a GPU gets for the same reads.
  void (*swiglu_backward)(const ExecSpace&, Matrix gate, Matrix up, Matrix out,
                          Matrix output_gradient, Matrix gate_gradient, Matrix up_gradient);

  /// Writes each row's loss and, unless `gradient` is empty, `scale` times its gradient. The
  /// logits are overwritten, and `gradient` may be the same matrix.
  void (*cross_entropy)(const ExecSpace&, Matrix logits, const Token* targets, float scale,
                        float* losses, Matrix gradient);
  void (*divergence)(const ExecSpace&, const LogitDivergence&);

  // The rest must give the bits of their twins on the host.
  void (*decode_nf4)(const ExecSpace&, const Nf4Decoding&);
  /// The sum of squares of each of `blocks` whole blocks, after rounding the totals to fp32. They
  /// are kept in `rounded`, unless that is null.
  void (*block_squares)(const ExecSpace&, const Fixed* gradient, Index blocks, double* squares,
                        float* rounded);
  /// These two run beside the other kernels, for the thread that uses the link, and return when
  /// they are complete. `out` is one row.
  void (*round_totals)(const DeviceLink&, const Rounding&);
  void (*round_weights)(const DeviceLink&, const float* masters, Matrix out);
  void (*adamw)(const ExecSpace&, const AdamWUpdate&);
  void (*muon_direction)(const ExecSpace&, const DirectionUpdate&);
  /// XXH64 of each block, the last of which may be short, seeded with `seed` plus its number.
  void (*block_hashes)(const ExecSpace&, const float* values, Index count, std::uint64_t seed,
                       std::uint64_t* hashes);
};

/// Plain Kokkos kernels that run on any back end: the twins that tuned kernels are tested against.
const Kernels& portable_kernels();

/// The fastest kernels of this build on this processor. CMake chooses the source that defines
/// these. The description names all that the bits depend on, but the GPU only once a Device runs.
const Kernels& tuned_kernels();
std::string describe_tuned_kernels();

}  // namespace lockstep
