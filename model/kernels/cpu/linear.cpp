// Matrix products, cut into blocks for the threads and their caches.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/linear.cpp"
#include <hwy/foreach_target.h>

#include <numeric>

#include "model/kernels/cpu/onednn.hpp"
#include "model/kernels/cpu/packing-inl.hpp"
#include "model/kernels/cpu/product-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// The one size here that the bits depend on: longer sums are added up from pieces.
constexpr Index deepest_piece = 640;
/// The packed right factor and the next one, on its way, share a second-level cache of 512 kB or
/// more.
constexpr Index right_floats = 64 * Index{1024};
constexpr Index column_unit = std::max(register_columns, strip_width);
constexpr Index most_packed_rows = 768;
constexpr Index most_rows_in_place = 2052;
constexpr Index most_partial_sums = 384 * Index{1024};
/// With no more rows than this, packing the weights would take longer than turning the result.
constexpr Index few_rows = 64;

/// The size of near-equal pieces, of which there are at most `count`.
Index piece_size(Index extent, Index count, Index multiple) {
  return round_up(ceil_div(extent, count), multiple);
}

/// One thread's share of a product.
class ProductBlock {
 public:
  explicit ProductBlock(const Product& product)
      : product_(product),
        piece_(piece_size(product.depth(), ceil_div(product.depth(), deepest_piece), 1)),
        staging_(thread_scratch(2 * staging_floats + right_floats + longest_packed_row +
                                left_floats + most_partial_sums)) {}

  void multiply() const {
    if (product_.out.transposed) return multiply_flipped();
    const Index columns = product_.columns();
    const Index widest =
        std::min(right_floats / piece_, longest_packed_row) / column_unit * column_unit;
    const Index width = piece_size(columns, ceil_div(columns, widest), column_unit);
    for (Index k = 0; k < product_.depth(); k += piece_) {
      const Index depth = std::min(piece_, product_.depth() - k);
      const LeftFactor left =
          pack_left(part_of(product_.a, 0, product_.rows(), k, depth), staging_, left_buffer());
      for (Index column = 0; column < columns; column += width) {
        const Product panel = product_.part(0, product_.rows(), column, width);
        const RightFactor right =
            pack_right(part_of(panel.b, k, depth, 0, panel.columns()), staging_, right_buffer());
        const Matrix next = column + width < columns ? right_panel(k, column + width, width)
                                                     : right_panel(k + depth, 0, width);
        multiply_panel(panel, left, right, k, partial_sums() + column * product_.rows(), next);
      }
    }
  }

 private:
  static constexpr Index left_floats = most_packed_rows * (deepest_piece + strip_width);

  float* line_buffer() const { return staging_ + staging_floats; }
  float* right_buffer() const { return line_buffer() + staging_floats; }
  float* left_buffer() const { return right_buffer() + right_floats + longest_packed_row; }
  float* partial_sums() const { return left_buffer() + left_floats; }

  Matrix right_panel(Index k, Index column, Index width) const {
    if (k == product_.depth()) return {};
    return part_of(product_.b, k, std::min(piece_, product_.depth() - k), column,
                   std::min(width, product_.columns() - column))
        .matrix;
  }

  void multiply_panel(const Product& panel, const LeftFactor& left, const RightFactor& right,
                      Index k, float* partial, const Matrix& next) const {
    const Index next_per_line = ceil_div(next.rows, ceil_div(panel.rows(), register_rows));
    const Index depth = std::min(piece_, panel.depth() - k);
    const bool is_last = k + depth == panel.depth();
    const Index stride = round_up(panel.columns(), vector_width);
    const Index line_bytes = register_rows * stride * Index{sizeof(float)};
    const bool writes_directly = panel.integers.sums == nullptr && is_used_in_place(panel.out) &&
                                 stride == panel.columns() &&
                                 (k == 0 || panel.addend.matrix.empty());
    const Corner kept{partial, stride};
    Corner addend = k > 0 ? kept : Corner{};
    Corner sums = kept;
    if (is_last && writes_directly) {
      sums = Corner::of(panel.out.matrix);
      if (k == 0) addend = Corner::of(panel.addend.matrix);
    }
    const bool delivers = is_last && !writes_directly;
    for (Index row = 0; row < panel.rows(); row += register_rows) {
      Lookahead ahead;
      if (panel.depth() > piece_) ahead.add(kept.at(row + register_rows, 0).data, 1, line_bytes, 0);
      // A result that is written tile by tile must be there when its line begins.
      if (is_last) panel.expect(delivers ? row : row + register_rows, register_rows, ahead);
      ahead.add(next, row / register_rows * next_per_line, next_per_line);
      const Index height = std::min<Index>(register_rows, panel.rows() - row);
      multiply_line(left.from_row(row), right, height, panel.columns(), depth, ahead,
                    addend.at(row, 0), delivers ? Corner{line_buffer(), stride} : sums.at(row, 0));
      if (delivers) {
        panel.deliver({line_buffer(), DType::fp32, height, panel.columns(), stride}, row, staging_);
      }
    }
  }

  /// The left factor is the weights, which pass once. There are so few columns that all sums can
  /// wait to be turned.
  void multiply_flipped() const {
    const Index columns = product_.columns();
    const Matrix sums = Matrix::dense(partial_sums(), DType::fp32, product_.rows(),
                                      round_up(columns, vector_width));
    for (Index k = 0; k < product_.depth(); k += piece_) {
      const Index depth = std::min(piece_, product_.depth() - k);
      const RightFactor right =
          pack_right(part_of(product_.b, k, depth, 0, columns), staging_, right_buffer());
      add_weights_times(product_.a.matrix.column_range(k, depth), right, k > 0, sums);
    }
    constexpr Index most_turned = staging_floats / few_rows;
    for (Index first = 0; first < sums.rows; first += most_turned) {
      const Product part = product_.part(first, most_turned, 0, columns).flipped();
      const Matrix turned{line_buffer(), DType::fp32, part.rows(), part.columns(), most_turned};
      turn_into(sums.row_range(first, part.columns()), staging_, turned);
      part.deliver(turned, 0, staging_);
    }
  }

  /// Narrow weights are widened a few rows at a time, while the next are on their way.
  void add_weights_times(const Matrix& weights, const RightFactor& right, bool has_earlier,
                         const Matrix& sums) const {
    const Corner out = Corner::of(sums);
    const Corner addend = has_earlier ? out : Corner{};
    for (Index first = 0; first < weights.rows; first += tall_rows) {
      const Matrix rows =
          weights.row_range(first, std::min<Index>(tall_rows, weights.rows - first));
      const LeftFactor left = pack_left(plain(rows), staging_, left_buffer());
      if (sums.columns == vector_width && rows.rows == tall_rows) {
        const bool has_more = first + tall_rows + tall_rows <= weights.rows;
        multiply_tall(left, right,
                      has_more ? weights.row_range(first + tall_rows, tall_rows) : rows,
                      addend.at(first, 0), out.at(first, 0));
        continue;
      }
      Lookahead ahead;
      if (weights.dtype != DType::fp32) ahead.add(weights, first + tall_rows, tall_rows);
      for (Index row = 0; row < rows.rows; row += register_rows) {
        multiply_line(left.from_row(row), right, rows.rows - row, sums.columns, rows.columns, ahead,
                      addend.at(first + row, 0), out.at(first + row, 0));
      }
    }
  }

  const Product& product_;
  Index piece_;
  float* staging_;
};

/// Equal blocks that cover a product.
struct BlockGrid {
  Index height;
  Index width;

  Index count(const Product& of) const {
    return ceil_div(of.rows(), height) * ceil_div(of.columns(), width);
  }
  Product block(const Product& of, Index index) const {
    const Index down = ceil_div(of.rows(), height);
    return of.part(index % down * height, height, index / down * width, width);
  }
};

/// The largest blocks that fit a thread's buffers and keep all threads equally busy. There are at
/// least two for each, so that the others can relieve a core that is held up.
BlockGrid grid_for(const Product& product, Index threads) {
  const bool packs_left = !is_used_in_place(product.a);
  Index down = ceil_div(product.rows(), packs_left ? most_packed_rows : most_rows_in_place);
  Index across = 1;
  const Index row_unit = product.out.transposed ? std::lcm(tall_rows, strip_width) : register_rows;
  while (true) {
    const BlockGrid grid{piece_size(product.rows(), down, row_unit),
                         piece_size(product.columns(), across, column_unit)};
    const Index count = grid.count(product);
    const bool fits =
        product.depth() <= deepest_piece || grid.height * grid.width <= most_partial_sums;
    const bool is_even =
        threads == 1 || (count % threads == 0 && count > threads) || count >= 8 * threads;
    const bool is_small = grid.height * grid.width * product.depth() < (1 << 18);
    const bool can_narrow = grid.width > column_unit;
    const bool can_lower = grid.height > row_unit;
    if ((fits && (is_even || is_small)) || (!can_narrow && !can_lower)) return grid;
    // Each row of blocks packs the right factor again, and each column the left one, whose narrow
    // strips take twice as long.
    const bool narrows = packs_left ? grid.width >= 2 * grid.height : 4 * grid.width >= grid.height;
    ++(can_narrow && (narrows || !can_lower) ? across : down);
  }
}

// oneDNN's order of summing follows the size of a call, so these blocks follow the shape alone.
void multiply_in_onednn(const ExecSpace& space, const char* label, const Product& product) {
  const BlockGrid grid{piece_size(product.rows(), ceil_div(product.rows(), 512), 32),
                       piece_size(product.columns(), ceil_div(product.columns(), 384), 32)};
  run_tasks(space, label, grid.count(product), [&](Index index) HWY_ATTR {
    const Product block = grid.block(product, index);
    float* staging = thread_scratch(grid.width + grid.height * grid.width);
    const Matrix sums =
        Matrix::dense(staging + grid.width, DType::fp32, block.rows(), block.columns());
    onednn_product(block.a, block.b, sums);
    block.deliver(sums, 0, staging);
  });
}

void multiply(const ExecSpace& space, const char* label, const Product& given) {
  if (given.rows() == 0 || given.columns() == 0) return;
  if (given.a.matrix.dtype == DType::bf16 && given.b.matrix.dtype == DType::bf16 &&
      !given.a.has_lone_rows && !bf16_instructions().empty()) {
    return multiply_in_onednn(space, label, given);
  }
  const bool flips = given.b.transposed && given.rows() <= few_rows && given.columns() > few_rows;
  const Product product = flips ? given.flipped() : given;
  const BlockGrid grid = grid_for(product, thread_count(space));
  run_tasks(space, label, grid.count(product),
            [&](Index index) HWY_ATTR { ProductBlock(grid.block(product, index)).multiply(); });
}

void matmul(const ExecSpace& space, Operand a, Operand b, Matrix addend, Matrix out) {
  multiply(space, "matmul", {a, b, plain(addend), plain(out)});
}

void add_weight_gradient(const ExecSpace& space, Matrix output_gradient, Matrix input,
                         Accumulator weight) {
  multiply(space, "add_weight_gradient",
           {transposed(output_gradient), plain(input), {}, {}, weight, input.columns});
}

void install(Kernels& kernels) {
  kernels.matmul = matmul;
  kernels.add_weight_gradient = add_weight_gradient;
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
