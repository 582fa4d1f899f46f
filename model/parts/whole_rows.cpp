#include "model/parts/whole_rows.hpp"

namespace lockstep {
namespace {

struct WholeRowMemory {
  Matrix heads, output, log_sums;
  Matrix d_heads, d_output, of_kernel, key_sums;

  WholeRowMemory(Carver& memory, Arithmetic arithmetic, Index tokens, const AttentionShape& shape)
      : heads(memory.matrix(arithmetic.dtype, tokens, shape.whole_width())),
        output(memory.matrix(arithmetic.dtype, tokens, shape.query_width())),
        log_sums(memory.matrix(DType::fp32, shape.heads, tokens)),
        d_heads(memory.matrix(arithmetic.dtype, tokens, shape.whole_width())),
        d_output(memory.matrix(arithmetic.dtype, tokens, shape.query_width())),
        of_kernel(arithmetic.needs.carve_attention_scratch(memory, tokens, shape)),
        key_sums(memory.matrix(DType::fp32, tokens, 2 * shape.key_width())) {}
};

class WholeRowCopies {
 public:
  WholeRowCopies(const Pass& pass, const Attention& computed)
      : pass_(pass),
        rows_(pass.batch.whole_rows.value()),
        computed_(computed),
        whole_(computed),
        shape_{computed.heads(), computed.keys.columns / computed.head_size, computed.head_size},
        memory_(whole_.workspace, pass.arithmetic(), rows_.tokens, shape_) {
    whole_.queries = queries_of(memory_.heads);
    whole_.keys = keys_of(memory_.heads);
    whole_.values = values_of(memory_.heads);
    whole_.output = memory_.output;
    whole_.log_sums = memory_.log_sums;
    whole_.row_starts = rows_.row_starts;
    gather(computed.queries, rows_.sources, whole_.queries);
    gather(computed.keys, rows_.sources, whole_.keys);
    gather(computed.values, rows_.sources, whole_.values);
  }

  void forward() const {
    pass_.kernels.attention(pass_.space, whole_);
    gather(whole_.output, rows_.places, computed_.output);
    gather_log_sums(whole_.log_sums, rows_.places, computed_.log_sums);
  }

  void backward(const AttentionGradients& gradients) const {
    const Kernels& kernels = pass_.kernels;
    gather(computed_.output, rows_.sources, whole_.output);
    gather_log_sums(computed_.log_sums, rows_.sources, whole_.log_sums);
    // Nothing read the output of a repeated token.
    kernels.fill(pass_.space, 0, memory_.d_output);
    kernels.scatter_rows(pass_.space, gradients.output, rows_.places, memory_.d_output);
    const Matrix& d_heads = memory_.d_heads;
    kernels.attention_backward(pass_.space, whole_,
                               {memory_.d_output, queries_of(d_heads), keys_of(d_heads),
                                values_of(d_heads), memory_.of_kernel});
    gather(queries_of(d_heads), rows_.places, gradients.queries);

    const Matrix sums = memory_.key_sums.row_range(0, computed_.keys.rows);
    const Matrix terms = d_heads.column_range(shape_.query_width(), sums.columns);
    kernels.fill(pass_.space, 0, sums);
    for (Index row = 0; row < whole_.rows; ++row) {
      const Index start = whole_.row_starts_on_host[row];
      const Index length = whole_.row_starts_on_host[row + 1] - start;
      kernels.add_rows(pass_.space, terms.row_range(start, length), {}, rows_.sources + start,
                       sums);
    }
    const Index width = shape_.key_width();
    kernels.convert(pass_.space, sums.column_range(0, width), gradients.keys);
    kernels.convert(pass_.space, sums.column_range(width, width), gradients.values);
  }

 private:
  Matrix queries_of(const Matrix& heads) const {
    return heads.column_range(0, shape_.query_width());
  }
  Matrix keys_of(const Matrix& heads) const {
    return heads.column_range(shape_.query_width(), shape_.key_width());
  }
  Matrix values_of(const Matrix& heads) const {
    return heads.column_range(shape_.query_width() + shape_.key_width(), shape_.key_width());
  }

  void gather(const Matrix& from, const std::int32_t* indices, const Matrix& to) const {
    pass_.kernels.gather_rows(pass_.space, from, indices, to);
  }
  void gather_log_sums(const Matrix& from, const std::int32_t* indices, const Matrix& to) const {
    for (Index head = 0; head < shape_.heads; ++head) {
      gather(Matrix::dense(from.floats(head), DType::fp32, from.columns, 1), indices,
             Matrix::dense(to.floats(head), DType::fp32, to.columns, 1));
    }
  }

  const Pass& pass_;
  const WholeRows& rows_;
  const Attention& computed_;
  Attention whole_;
  AttentionShape shape_;
  WholeRowMemory memory_;
};

}  // namespace

void attend_to_rows(const Pass& pass, const Attention& computed) {
  if (!pass.batch.whole_rows) return pass.kernels.attention(pass.space, computed);
  WholeRowCopies(pass, computed).forward();
}

void attend_to_rows_backward(const Pass& pass, const Attention& computed,
                             const AttentionGradients& gradients) {
  if (!pass.batch.whole_rows)
    return pass.kernels.attention_backward(pass.space, computed, gradients);
  WholeRowCopies(pass, computed).backward(gradients);
}

Index whole_rows_scratch_bytes(Arithmetic arithmetic, Index tokens, const AttentionShape& shape) {
  Carver counter;
  [[maybe_unused]] const WholeRowMemory counted(counter, arithmetic, tokens, shape);
  return counter.used();
}

}  // namespace lockstep
