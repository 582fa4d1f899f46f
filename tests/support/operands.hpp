#pragma once

#include <algorithm>
#include <vector>

#include "model/core/random.hpp"
#include "model/kernels/kernels.hpp"
#include "tests/support/runtime.hpp"

namespace lockstep::test {

template <class T>
std::vector<T> downloaded(const T* device, Index count) {
  std::vector<T> values(count);
  download(space(), device, values);
  return values;
}

/// Makes the arguments of a kernel in device memory; two of them make the same ones.
class Operands {
 public:
  /// Rows have a gap between them, so that a kernel which ignores the stride shows.
  explicit Operands(Index gap = 3) : gap_(gap) {}

  template <class T>
  T* array(const std::vector<T>& values) {
    const Index bytes = std::ssize(values) * Index{sizeof(T)};
    auto* device =
        reinterpret_cast<T*>(buffers_.emplace_back(Buffer::on_device("test", bytes)).data());
    upload(space(), values, device);
    return device;
  }

  Matrix matrix(DType dtype, Index rows, Index columns, float deviation = 1) {
    std::vector<float> memory(rows * (columns + gap_));
    const RandomStream stream(matrices_.size() + 1);
    for (Index i = 0; i < std::ssize(memory); ++i) {
      store_number(memory.data(), dtype, i, deviation * stream.normal(i));
    }
    matrices_.push_back(Matrix::dense(array(memory), dtype, rows, columns + gap_));
    return matrices_.back().column_range(0, columns);
  }

  float* floats(Index count, float deviation = 1) {
    return matrix(DType::fp32, 1, count, deviation).floats();
  }

  /// A row of fp32 values.
  Matrix row(const std::vector<float>& values) {
    return Matrix::dense(array(values), DType::fp32, 1, std::ssize(values));
  }

  Accumulator accumulator(const std::vector<Fixed>& sums) {
    return {sums_.emplace_back(array(sums), std::ssize(sums)).first, term_limit(1), rejected_};
  }
  Accumulator accumulator(Index count) { return accumulator(std::vector(count, to_fixed(0.5F))); }

  /// Memory whose contents are not compared.
  Matrix scratch(Index rows, Index columns) {
    return Matrix::dense(array(std::vector<float>(rows * columns, NAN)), DType::fp32, rows,
                         columns);
  }
  Carver workspace(Index bytes) {
    return {static_cast<std::byte*>(scratch(1, bytes / 4 + 1).data), bytes};
  }

  std::vector<std::vector<float>> contents() const {
    std::vector<std::vector<float>> all;
    for (const Matrix& whole : matrices_) {
      const std::vector<float> memory = downloaded(whole.floats(), whole.rows * whole.columns);
      std::vector<float>& values = all.emplace_back(memory.size());
      for (Index i = 0; i < std::ssize(values); ++i) {
        values[i] = load_number(memory.data(), whole.dtype, i);
      }
    }
    for (const auto& [sums, count] : sums_) {
      std::ranges::transform(downloaded(sums, count), std::back_inserter(all.emplace_back()),
                             from_fixed);
    }
    return all;
  }

  std::int32_t largest_rejected() const { return downloaded(rejected_, 1).front(); }
  bool rejected() const { return largest_rejected() != 0; }

 private:
  Index gap_;
  std::vector<Buffer> buffers_;
  std::vector<Matrix> matrices_;
  std::vector<std::pair<Fixed*, Index>> sums_;
  std::int32_t* rejected_ = array<std::int32_t>({0});
};

}  // namespace lockstep::test
