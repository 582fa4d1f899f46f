// Gives each part of a micro-batch to its attention kernel, and pads a row for the library.
#include "model/kernels/hopper/attention.hpp"
#include "model/core/gpus.hpp"
#include "model/kernels/gpu/attention_calls.hpp"
#include "model/kernels/gpu/pack.hpp"

namespace lockstep::gpu {
namespace {

/// Rows that the source lacks become zeros.
struct CopyHeads {
  Matrix source, out;

  template <int width>
  LOCKSTEP_INLINE void run(Index row, Index column) const {
    store(out, row, column, row < source.rows ? load<width>(source, row, column) : Floats<width>{});
  }
};

/// Between ours, by head and token, and the library's, by row, head and position.
struct CopyLogSums {
  Matrix ours;
  float* dense;
  Index length;
  bool into_dense;

  template <int width>
  LOCKSTEP_INLINE void run(Index row_and_head, Index position) const {
    const Index token = row_and_head / ours.rows * length + position;
    float* of_head = ours.floats(row_and_head % ours.rows);
    float& place = dense[row_and_head * length + position];
    if (into_dense) {
      place = token < ours.columns ? of_head[token] : 0.0F;
    } else if (token < ours.columns) {
      of_head[token] = place;
    }
  }
};

struct SetRowLength {
  std::int32_t* place;
  std::int32_t length;

  LOCKSTEP_INLINE void operator()(Index /*index*/) const { *place = length; }
};

bool needs_tiles(const Attention& a) {
  return !attends_on_tensor_cores(a.queries.dtype) || a.head_size > widest_flash_head;
}

/// One pass of the library over some rows.
class LibraryCall {
 public:
  LibraryCall(const ExecSpace& space, Attention a, const DenseHeads& gradients,
              const AttentionCall& call)
      : space_(space),
        range_(call.range),
        whole_(call.whole),
        problem_(call.problem.value()),
        workspace_(a.workspace, whole_, problem_.is_padded),
        values_(own_rows({a.queries, a.keys, a.values, a.output})),
        gradients_(own_rows(gradients)),
        log_sums_(a.log_sums.column_range(range_.first_token, range_.tokens)) {}

  void run() const {
    if (problem_.backward) copy_log_sums(true);
    if (problem_.is_padded) {
      run_padded();
    } else {
      run_on(values_, gradients_);
    }
    if (!problem_.backward) copy_log_sums(false);
  }

 private:
  DenseHeads own_rows(const DenseHeads& all) const {
    const auto cut = [&](const Matrix& matrix) {
      return matrix.row_range(range_.first_token, range_.tokens);
    };
    return {cut(all.queries), cut(all.keys), cut(all.values), cut(all.output)};
  }

  void run_on(const DenseHeads& values, const DenseHeads& gradients) const {
    run_in_parts(
        space_, whole_, problem_,
        {values, gradients, workspace_.log_sums, workspace_.row_length, workspace_.library});
  }

  void run_padded() const {
    for_each_index(space_, "attention.row_length", 1,
                   SetRowLength{workspace_.row_length, static_cast<std::int32_t>(range_.tokens)});
    copy_inputs(values_, workspace_.values);
    if (problem_.backward) {
      copy(values_.output, workspace_.values.output);
      copy(gradients_.output, workspace_.gradients.output);
      run_on(workspace_.values, workspace_.gradients);
      copy_inputs(workspace_.gradients, gradients_);
    } else {
      run_on(workspace_.values, {});
      copy(workspace_.values.output, values_.output);
    }
  }

  void copy(const Matrix& source, const Matrix& out) const {
    for_each_pack<8>(space_, "attention.pad", out.rows, out.columns, has_packs(8, {source, out}),
                     CopyHeads{source, out});
  }

  void copy_inputs(const DenseHeads& source, const DenseHeads& out) const {
    copy(source.queries, out.queries);
    copy(source.keys, out.keys);
    copy(source.values, out.values);
  }

  void copy_log_sums(bool into_dense) const {
    for_each_pack<1>(space_, "attention.log_sums", whole_.rows * whole_.heads, whole_.length,
                     CopyLogSums{log_sums_, workspace_.log_sums, whole_.length, into_dense});
  }

  const ExecSpace& space_;
  RowRange range_;
  DenseShape whole_;
  DenseProblem problem_;
  LibraryWorkspace workspace_;
  DenseHeads values_;
  DenseHeads gradients_;
  Matrix log_sums_;
};

}  // namespace

void run_in_parts(const ExecSpace& space, const DenseShape& whole, const DenseProblem& problem,
                  const DenseOperands& operands) {
  const DenseShape& part = problem.shape;
  for (Index row = 0; row < whole.rows; row += part.rows) {
    for (Index share = 0; share < whole.key_heads / part.key_heads; ++share) {
      const auto cut = [&](const Matrix& matrix, Index heads) {
        return matrix.row_range(row * whole.length, part.tokens())
            .column_range(share * heads * whole.head_size, heads * whole.head_size);
      };
      const auto cut_all = [&](const DenseHeads& all) {
        return DenseHeads{cut(all.queries, part.heads), cut(all.keys, part.key_heads),
                          cut(all.values, part.key_heads), cut(all.output, part.heads)};
      };
      float* log_sums = operands.log_sums + (row * whole.heads + share * part.heads) * whole.length;
      run_in_library(space, problem,
                     {cut_all(operands.values), cut_all(operands.gradients), log_sums,
                      operands.row_length, operands.workspace});
    }
  }
}

bool attends_on_tensor_cores(DType dtype) {
  return dtype != DType::fp32 && built_architecture() >= first_bf16_architecture;
}

void attention(const ExecSpace& space, const Attention& attention) {
  const Attention& a = attention;
  if (needs_tiles(a)) return tiled_attention(space, a);
#ifdef LOCKSTEP_HOPPER_KERNELS
  if (hopper::takes(a) && has_packs(8, {a.queries, a.keys, a.values, a.output})) {
    return hopper::attention(space, a);
  }
#endif
  for (const AttentionCall& call : attention_calls(a, {}, library_architecture())) {
    call.problem ? LibraryCall(space, a, {}, call).run() : flash_attention(space, a, call.range);
  }
}

void attention_backward(const ExecSpace& space, const Attention& attention,
                        const AttentionGradients& gradients) {
  const Attention& a = attention;
  const AttentionGradients& d = gradients;
  if (needs_tiles(a)) return tiled_attention_backward(space, a, d);
#ifdef LOCKSTEP_HOPPER_KERNELS
  if (hopper::takes(a) && has_packs(8, {a.queries, a.keys, a.values, a.output, d.queries, d.keys,
                                        d.values, d.output})) {
    return hopper::attention_backward(space, a, d);
  }
#endif
  const DenseHeads heads{d.queries, d.keys, d.values, d.output};
  for (const AttentionCall& call : attention_calls(a, heads, library_architecture())) {
    call.problem ? LibraryCall(space, a, heads, call).run()
                 : flash_attention_backward(space, a, d, call.range);
  }
}

}  // namespace lockstep::gpu
