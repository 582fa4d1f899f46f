#pragma once

#include <cuda.h>

#include "model/core/fixed_point.hpp"
#include "model/core/matrix.hpp"

namespace lockstep::hopper {

/// Each describes a matrix to the copier, in panels of so many rows.
CUtensorMap tensor_map(const Matrix& matrix, int rows_in_panel);
CUtensorMap tensor_map(Fixed* sums, Index rows, Index columns, int rows_in_panel);

int multiprocessors();

}  // namespace lockstep::hopper
