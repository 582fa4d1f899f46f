// Gives a micro-batch to the library's attention. Unequal rows are padded with zeros at their ends,
// which the causal mask hides from every real token.
#include "model/kernels/gpu/dense_attention.hpp"
#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/pack.hpp"

namespace lockstep::gpu {
namespace {

enum class Towards { padded, packed };

/// Maps the rows of a padded matrix to tokens.
struct Padding {
  const std::int32_t* row_starts;
  std::uint32_t length;
  Towards towards;

  /// -1 for padding.
  LOCKSTEP_INLINE Index token_at(Index row, Index position) const {
    const Index token = row_starts[row] + position;
    return token < row_starts[row + 1] ? token : -1;
  }
};

struct CopyHeads : Padding {
  Matrix packed, padded;

  template <int width>
  LOCKSTEP_INLINE void run(Index place, Index column) const {
    const auto narrow_place = static_cast<std::uint32_t>(place);
    const Index token = token_at(narrow_place / length, narrow_place % length);
    if (towards == Towards::padded) {
      store(padded, place, column,
            token < 0 ? Floats<width>{} : load<width>(packed, token, column));
    } else if (token >= 0) {
      store(packed, token, column, load<width>(padded, place, column));
    }
  }
};

struct CopyLogSums : Padding {
  Matrix packed;
  float* padded;

  template <int width>
  LOCKSTEP_INLINE void run(Index row_and_head, Index position) const {
    const Index token = token_at(row_and_head / packed.rows, position);
    float* of_head = packed.floats(row_and_head % packed.rows);
    float& place = padded[row_and_head * length + position];
    if (towards == Towards::padded) {
      place = token < 0 ? 0.0F : of_head[token];
    } else if (token >= 0) {
      of_head[token] = place;
    }
  }
};

PaddedShape padded_shape(const Attention& a) {
  return {a.queries.dtype,
          a.rows,
          PaddedShape::length_for(a.longest_row),
          a.heads(),
          a.heads() / a.heads_per_key(),
          a.head_size};
}

/// Whether the library can use both as they lie.
bool lie_alike(const PaddedHeads& values, const PaddedHeads& gradients) {
  return values.keys.stride == values.values.stride &&
         values.queries.stride == gradients.queries.stride &&
         values.keys.stride == gradients.keys.stride &&
         values.values.stride == gradients.values.stride &&
         values.output.stride == gradients.output.stride &&
         has_packs(8, {values.queries, values.keys, values.values, values.output, gradients.queries,
                       gradients.keys, gradients.values, gradients.output});
}

/// One pass of one micro-batch.
class LibraryCall {
 public:
  LibraryCall(const ExecSpace& space, Attention attention, const PaddedHeads& gradients)
      : space_(space),
        a_(attention),
        shape_(padded_shape(a_)),
        workspace_(attention.workspace, shape_),
        values_{a_.queries, a_.keys, a_.values, a_.output},
        gradients_(gradients),
        backward_(!gradients.output.empty()),
        in_place_(shape_.tokens() == a_.queries.rows &&
                  lie_alike(values_, backward_ ? gradients_ : values_)) {}

  /// False if the library refuses, and then nothing was done.
  bool run() const {
    const PaddedHeads& values = in_place_ ? values_ : workspace_.values;
    const PaddedHeads& gradients = in_place_ || !backward_ ? gradients_ : workspace_.gradients;
    const DenseProblem problem{backward_,
                               part_of(shape_, PaddedShape::most_score_bytes),
                               values.queries.stride,
                               values.keys.stride,
                               values.output.stride,
                               shape_.library_bytes()};
    if (!library_accepts(problem)) return false;

    copy_inputs(Towards::padded, values_, values);
    if (backward_) {
      copy(Towards::padded, values_.output, values.output);
      copy(Towards::padded, gradients_.output, gradients.output);
      copy_log_sums(Towards::padded);
    }
    run_in_parts(space_, shape_, problem,
                 {values, gradients, workspace_.log_sums, workspace_.library});
    if (backward_) {
      copy_inputs(Towards::packed, gradients_, gradients);
    } else {
      copy(Towards::packed, values_.output, values.output);
      copy_log_sums(Towards::packed);
    }
    return true;
  }

 private:
  Padding padding(Towards towards) const {
    return {a_.row_starts, static_cast<std::uint32_t>(shape_.length), towards};
  }

  void copy(Towards towards, const Matrix& packed, const Matrix& padded) const {
    if (in_place_) return;
    for_each_pack<8>(space_, "attention.pad", padded.rows, padded.columns,
                     has_packs(8, {packed, padded}), CopyHeads{padding(towards), packed, padded});
  }

  void copy_inputs(Towards towards, const PaddedHeads& packed, const PaddedHeads& padded) const {
    copy(towards, packed.queries, padded.queries);
    copy(towards, packed.keys, padded.keys);
    copy(towards, packed.values, padded.values);
  }

  void copy_log_sums(Towards towards) const {
    for_each_pack<1>(space_, "attention.log_sums", shape_.rows * shape_.heads, shape_.length,
                     CopyLogSums{padding(towards), a_.log_sums, workspace_.log_sums});
  }

  const ExecSpace& space_;
  Attention a_;
  PaddedShape shape_;
  AttentionWorkspace workspace_;
  PaddedHeads values_;
  PaddedHeads gradients_;
  bool backward_;
  bool in_place_;
};

bool ran_in_library(const ExecSpace& space, const Attention& a, const PaddedHeads& gradients) {
  // The library's dropout draws from a generator of its own.
  return a.mask.is_plainly_causal(a.longest_row) && !a.dropout.is_on() &&
         may_use_library(a.queries.dtype, a.head_size) && LibraryCall(space, a, gradients).run();
}

}  // namespace

void run_in_parts(const ExecSpace& space, const PaddedShape& whole, const DenseProblem& problem,
                  const DenseOperands& operands) {
  const PaddedShape& part = problem.shape;
  for (Index row = 0; row < whole.rows; row += part.rows) {
    for (Index share = 0; share < whole.key_heads / part.key_heads; ++share) {
      const auto cut = [&](const Matrix& matrix, Index heads) {
        return matrix.row_range(row * whole.length, part.tokens())
            .column_range(share * heads * whole.head_size, heads * whole.head_size);
      };
      const auto cut_all = [&](const PaddedHeads& all) {
        return PaddedHeads{cut(all.queries, part.heads), cut(all.keys, part.key_heads),
                           cut(all.values, part.key_heads), cut(all.output, part.heads)};
      };
      float* log_sums = operands.log_sums + (row * whole.heads + share * part.heads) * whole.length;
      run_in_library(
          space, problem,
          {cut_all(operands.values), cut_all(operands.gradients), log_sums, operands.workspace});
    }
  }
}

void attention(const ExecSpace& space, const Attention& attention) {
  if (!ran_in_library(space, attention, {})) tiled_attention(space, attention);
}

void attention_backward(const ExecSpace& space, const Attention& attention,
                        const AttentionGradients& gradients) {
  const PaddedHeads heads{gradients.queries, gradients.keys, gradients.values, gradients.output};
  if (!ran_in_library(space, attention, heads)) {
    tiled_attention_backward(space, attention, gradients);
  }
}

}  // namespace lockstep::gpu
