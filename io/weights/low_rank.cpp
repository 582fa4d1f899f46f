#include "io/weights/low_rank.hpp"

#include <vector>

namespace lockstep {

void add_low_rank_row(std::span<const float> left, std::span<const float> right, float scale,
                      std::span<float> row) {
  std::vector<float> product(row.size());
  for (std::size_t inner = 0; inner < left.size(); ++inner) {
    const float factor = left[inner];
    const float* terms = &right[inner * row.size()];
    for (std::size_t column = 0; column < row.size(); ++column) {
      product[column] += factor * terms[column];
    }
  }
  for (std::size_t column = 0; column < row.size(); ++column)
    row[column] += scale * product[column];
}

}  // namespace lockstep
