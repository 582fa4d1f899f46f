#include "model/kernels/hopper/launching.hpp"

#include <fmt/core.h>

#include <array>

#include "model/core/cuda/stream.hpp"
#include "model/kernels/hopper/panel.hpp"

namespace lockstep::hopper {
namespace {

CUtensorMap map_of(const Matrix& shape, CUtensorMapDataType type, Index element_bytes,
                   int rows_in_panel) {
  // Linking to the driver would keep the program from starting on a login node.
  static const auto encode = [] {
    void* entry = nullptr;
    constexpr const char* name = "cuTensorMapEncodeTiled";
    constexpr const char* action = "find the driver's encoder of tensor maps";
#if CUDART_VERSION >= 13000
    cuda::check(cudaGetDriverEntryPointByVersion(name, &entry, 12000, cudaEnableDefault), action);
#else
    cuda::check(cudaGetDriverEntryPoint(name, &entry, cudaEnableDefault), action);
#endif
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(entry);
  }();
  const std::array size{static_cast<cuuint64_t>(shape.columns),
                        static_cast<cuuint64_t>(shape.rows)};
  const auto row_bytes = static_cast<cuuint64_t>(element_bytes * shape.stride);
  const std::array panel{static_cast<cuuint32_t>(panel_row_bytes / element_bytes),
                         static_cast<cuuint32_t>(rows_in_panel)};
  const std::array<cuuint32_t, 2> steps{1, 1};
  CUtensorMap map;
  const CUresult status =
      encode(&map, type, 2, shape.data, size.data(), &row_bytes, panel.data(), steps.data(),
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw Error(fmt::format("the driver refuses tiles of a {} by {} matrix with error {}",
                            shape.rows, shape.columns, static_cast<int>(status)));
  }
  return map;
}

}  // namespace

CUtensorMap tensor_map(const Matrix& matrix, int rows_in_panel) {
  const bool is_wide = matrix.dtype == DType::fp32;
  return map_of(matrix,
                is_wide ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
                size_of(matrix.dtype), rows_in_panel);
}

// The copier adds only the unsigned type, whose bits are the same.
CUtensorMap tensor_map(Fixed* sums, Index rows, Index columns, int rows_in_panel) {
  return map_of(Matrix::dense(sums, {}, rows, columns), CU_TENSOR_MAP_DATA_TYPE_UINT64,
                sizeof(Fixed), rows_in_panel);
}

int multiprocessors() {
  static const int count = [] {
    int found = 0;
    cuda::check(cudaDeviceGetAttribute(&found, cudaDevAttrMultiProcessorCount, cuda::current_gpu()),
                "count the GPU's multiprocessors");
    return found;
  }();
  return count;
}

}  // namespace lockstep::hopper
