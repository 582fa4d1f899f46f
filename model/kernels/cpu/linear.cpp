// Matrix products as fixed output tiles, each one single-threaded oneDNN work.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/linear.cpp"
#include <hwy/foreach_target.h>

#include "model/kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

constexpr Index max_tile_rows = 256;
constexpr Index max_tile_columns = 384;
constexpr Index max_tile_depth = 768;

/// The size of near-equal pieces, a whole number of vectors each.
Index piece_size(Index extent, Index largest) {
  return round_up(ceil_div(extent, ceil_div(extent, largest)), 16);
}

struct Tile {
  Index row;
  Index column;
  Index rows;
  Index columns;

  Matrix of(const Matrix& matrix) const {
    return matrix.row_range(row, rows).column_range(column, columns);
  }
};

/// Part of an operand in fp32. Products of 16-bit numbers are exact in fp32, so widening them
/// computes what 16-bit hardware with fp32 sums does.
Operand panel(const Operand& operand, Tile tile, float* buffer) {
  if (operand.transposed) tile = {tile.column, tile.row, tile.columns, tile.rows};
  const Matrix part = tile.of(operand.matrix);
  return {part.dtype == DType::fp32 ? part : widened_copy(part, buffer), operand.transposed};
}

/// A thread's buffers for one tile.
class TileWorker {
 public:
  TileWorker(const Operand& a, const Operand& b, const Tile& tile)
      : a_(a), b_(b), tile_(tile), memory_(thread_scratch(result_size + a_size + b_size)) {}

  Matrix own_result() const {
    return Matrix::dense(memory_, DType::fp32, tile_.rows, tile_.columns);
  }

  void multiply(bool add, const Matrix& result) const {
    const Index depth = a_.columns();
    const Index step = piece_size(depth, max_tile_depth);
    for (Index k = 0; k < depth; k += step) {
      const Index count = std::min(step, depth - k);
      sgemm(1, panel(a_, {tile_.row, k, tile_.rows, count}, memory_ + result_size),
            panel(b_, {k, tile_.column, count, tile_.columns}, memory_ + result_size + a_size),
            add || k > 0 ? 1 : 0, result);
    }
  }

 private:
  static constexpr Index result_size = max_tile_rows * max_tile_columns;
  static constexpr Index a_size = max_tile_rows * max_tile_depth;
  static constexpr Index b_size = max_tile_columns * max_tile_depth;

  Operand a_;
  Operand b_;
  Tile tile_;
  float* memory_;
};

template <class Body>
void for_each_tile(const ExecSpace& space, const char* label, Index rows, Index columns,
                   const Body& body) {
  const Index height = piece_size(rows, max_tile_rows);
  const Index width = piece_size(columns, max_tile_columns);
  const Index down = ceil_div(rows, height);
  run_tasks(space, label, down * ceil_div(columns, width), [&](Index index) HWY_ATTR {
    const Index row = index % down * height;
    const Index column = index / down * width;
    body(Tile{row, column, std::min(height, rows - row), std::min(width, columns - column)});
  });
}

void copy_rows(const Matrix& source, const Matrix& out) {
  for (Index row = 0; row < out.rows; ++row) write_row(source.floats(row), out, row);
}

void matmul(const ExecSpace& space, Operand a, Operand b, Matrix addend, Matrix out) {
  for_each_tile(space, "matmul", out.rows, out.columns, [&](const Tile& tile) HWY_ATTR {
    const TileWorker worker(a, b, tile);
    const Matrix result = out.dtype == DType::fp32 ? tile.of(out) : worker.own_result();
    for (Index row = 0; !addend.empty() && row < tile.rows; ++row) {
      write_row(read_row(tile.of(addend), row, result.floats(row)), result, row);
    }
    worker.multiply(!addend.empty(), result);
    copy_rows(result, tile.of(out));
  });
}

// Each tile becomes integers while it is in cache; the fp32 gradient never reaches memory.
void add_weight_gradient(const ExecSpace& space, Matrix output_gradient, Matrix input,
                         Accumulator weight) {
  const auto convert_tile = [&](const Tile& tile) HWY_ATTR {
    const TileWorker worker(transposed(output_gradient), plain(input), tile);
    const Matrix terms = worker.own_result();
    worker.multiply(false, terms);
    for (Index row = 0; row < tile.rows; ++row) {
      const Index offset = (tile.row + row) * input.columns + tile.column;
      // The sums come from main memory in runs too short for the hardware to fetch ahead.
      for (Index i = 0; row + 2 < tile.rows && i < tile.columns; i += 8) {
        __builtin_prefetch(weight.sums + offset + 2 * input.columns + i, 1);
      }
      add_terms(terms.floats(row), tile.columns, weight, offset);
    }
  };
  for_each_tile(space, "add_weight_gradient", output_gradient.columns, input.columns, convert_tile);
}

void convert(const ExecSpace& space, Matrix source, Matrix out) {
  run_ranges(space, "convert", out.rows, 16, [&](Index begin, Index end) HWY_ATTR {
    float* buffer = thread_scratch(out.columns);
    for (Index row = begin; row < end; ++row) write_row(read_row(source, row, buffer), out, row);
  });
}

void install(Kernels& kernels) {
  kernels.matmul = matmul;
  kernels.add_weight_gradient = add_weight_gradient;
  kernels.convert = convert;
}

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {
HWY_EXPORT(install);
void install_linear(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lockstep::cpu
#endif
