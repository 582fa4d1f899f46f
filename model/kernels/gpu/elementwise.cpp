// Kernels in which each thread takes one pack. They are bound by memory bandwidth.
#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/pack.hpp"
#include "model/kernels/portable/portable.hpp"

namespace lockstep::gpu {
namespace {

/// Null indices leave the rows in order.
struct CopyRows {
  Matrix source, out;
  const std::int32_t *source_rows, *out_rows;

  template <int width>
  LOCKSTEP_INLINE void run(Index row, Index column) const {
    store(out, out_rows == nullptr ? row : out_rows[row], column,
          load<width>(source, source_rows == nullptr ? row : source_rows[row], column));
  }

  void launch(const ExecSpace& space, const char* label, Index rows) const {
    for_each_pack<4>(space, label, rows, out.columns, has_packs(4, {source, out}), *this);
  }
};

void convert(const ExecSpace& space, Matrix source, Matrix out) {
  CopyRows{source, out, nullptr, nullptr}.launch(space, "convert", out.rows);
}

void gather_rows(const ExecSpace& space, Matrix table, const std::int32_t* indices, Matrix out) {
  CopyRows{table, out, indices, nullptr}.launch(space, "gather_rows", out.rows);
}

void scatter_rows(const ExecSpace& space, Matrix source, const std::int32_t* indices,
                  Matrix table) {
  CopyRows{source, table, nullptr, indices}.launch(space, "scatter_rows", source.rows);
}

struct AddRows {
  Matrix source, factors, table;
  const std::int32_t* indices;

  template <int width>
  LOCKSTEP_INLINE void run(Index row, Index column) const {
    const Fetched<width> fetched = fetch<width>(source, row, column);
    Floats<width>& place = pack_at<width>(table.floats(indices[row]) + column);
    Floats<width> sums = place;
    const float factor = factors.empty() ? 1 : *factors.floats(row);
    const Floats<width> values = fetched.widened(source.dtype);
    for (int i = 0; i < width; ++i) sums[i] = fmaf(factor, values[i], sums[i]);
    store_words(&place, sums);
  }
};

void add_rows(const ExecSpace& space, Matrix source, Matrix factors, const std::int32_t* indices,
              Matrix table) {
  for_each_pack<4>(space, "add_rows", source.rows, source.columns, has_packs(4, {source, table}),
                   AddRows{source, factors, table, indices});
}

/// One element a thread, so that a warp's atomic additions fall on neighbouring words.
struct AddEmbeddingGradient {
  Matrix gradient;
  const Token* tokens;
  Token frozen_token;
  Accumulator table;

  template <int width>
  LOCKSTEP_INLINE void run(Index row, Index column) const {
    const Index token = tokens[row];
    if (token == frozen_token) return;
    portable::add_atomically(table, token * gradient.columns + column, gradient.load(row, column));
  }
};

void add_embedding_gradient(const ExecSpace& space, Matrix gradient, const Token* tokens,
                            Token frozen_token, Accumulator table) {
  for_each_pack<1>(space, "add_embedding_gradient", gradient.rows, gradient.columns,
                   AddEmbeddingGradient{gradient, tokens, frozen_token, table});
}

/// Its columns are the first halves of what turns of all heads.
struct Rotate {
  Matrix table, heads;
  float direction;
  Index head_size;

  template <int width>
  LOCKSTEP_INLINE void run(Index token, Index half_column) const {
    const auto pairs = static_cast<std::uint32_t>(table.columns / 2);
    const std::uint32_t pair = static_cast<std::uint32_t>(half_column) % pairs;
    const Index column = static_cast<std::uint32_t>(half_column) / pairs * head_size + pair;
    const Floats<width> cosine = pack_at<width>(table.floats(token) + pair);
    const Floats<width> sine = pack_at<width>(table.floats(token) + pairs + pair);
    const Fetched<width> firsts = fetch<width>(heads, token, column);
    const Floats<width> y = load<width>(heads, token, column + pairs);
    const Floats<width> x = firsts.widened(heads.dtype);
    Floats<width> new_x;
    Floats<width> new_y;
    for (int i = 0; i < width; ++i) {
      new_x[i] = x[i] * cosine[i] - y[i] * (sine[i] * direction);
      new_y[i] = y[i] * cosine[i] + x[i] * (sine[i] * direction);
    }
    store(heads, token, column, new_x);
    store(heads, token, column + pairs, new_y);
  }
};

void rotate(const ExecSpace& space, Matrix table, float direction, Index head_size, Matrix heads) {
  const bool packed = has_packs(
      8, {table.column_range(0, table.columns / 2), heads, heads.column_range(0, head_size)});
  for_each_pack<8>(space, "rotate", heads.rows, heads.columns / head_size * (table.columns / 2),
                   packed, Rotate{table, heads, direction, head_size});
}

struct BlendPacks {
  Blend of;
  Matrix out;

  template <int width>
  LOCKSTEP_INLINE void run(Index row, Index column) const {
    const Fetched<width> addends =
        of.addend.empty() ? Fetched<width>{} : fetch<width>(of.addend, row, column);
    Floats<width> y = load<width>(of.source, row, column);
    if (!of.bias.empty()) {
      const Floats<width> bias = load<width>(of.bias, 0, column);
      for (int i = 0; i < width; ++i) y[i] += bias[i];
    }
    if (of.dropout.is_on()) {
      const DropoutMask mask = of.dropout.mask(row);
      for (int i = 0; i < width; ++i) y[i] *= mask.factor(column + i);
    }
    const Floats<width> addend = addends.widened(of.addend.dtype);
    for (int i = 0; i < width; ++i) y[i] = y[i] * of.factor + addend[i];
    store(out, row, column, y);
  }
};

void blend(const ExecSpace& space, const Blend& of, Matrix out) {
  for_each_pack<8>(space, "blend", out.rows, out.columns,
                   has_packs(8, {of.source, of.bias, of.addend, out}), BlendPacks{of, out});
}

}  // namespace

void install_elementwise(Kernels& kernels) {
  kernels.convert = convert;
  kernels.gather_rows = gather_rows;
  kernels.scatter_rows = scatter_rows;
  kernels.add_rows = add_rows;
  kernels.add_embedding_gradient = add_embedding_gradient;
  kernels.rotate = rotate;
  kernels.blend = blend;
}

}  // namespace lockstep::gpu
