// cuBLASLt: D = alpha op(A) op(B) + beta C + biases, on column-major matrices.
#include <cublasLt.h>

#include <array>
#include <vector>

#include "tests/gpu/simulated/simulation.hpp"

using namespace lockstep;
using namespace lockstep::simulated;

namespace {

struct Layout {
  DType type;
  Index rows, columns, leading;

  Index bytes() const { return ((columns - 1) * leading + rows) * size_of(type); }
};

struct Product {
  bool transposes_a = false;
  bool transposes_b = false;
  bool adds_biases = false;
  const void* biases = nullptr;  ///< One for each row of D, in its type.
};

/// A preference, and the algorithm that is chosen for it: one that needs all it was offered.
struct Needs {
  std::uint64_t workspace = 0;
  std::uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<std::uint32_t, 4> alignments{256, 256, 256, 256};
};

template <class T, class Opaque>
T read(const Opaque* opaque) {
  static_assert(sizeof(T) <= sizeof(Opaque));
  T value;
  memcpy(static_cast<void*>(&value), opaque, sizeof value);
  return value;
}

template <class T, class Opaque>
cublasStatus_t write(const T& value, Opaque* opaque) {
  memcpy(static_cast<void*>(opaque), &value, sizeof value);
  return CUBLAS_STATUS_SUCCESS;
}

/// The rows of op(matrix) if `by_rows`, or else its columns, one after another.
std::vector<float> lines_of(const void* data, const Layout& layout, bool by_rows) {
  std::vector<float> lines(layout.rows * layout.columns);
  for (Index column = 0; column < layout.columns; ++column) {
    for (Index row = 0; row < layout.rows; ++row) {
      lines[by_rows ? row * layout.columns + column : column * layout.rows + row] =
          load_number(data, layout.type, column * layout.leading + row);
    }
  }
  return lines;
}

cublasStatus_t check_shapes(const Product& product, const std::array<Layout, 4>& layouts) {
  const auto& [a, b, c, d] = layouts;
  const auto [m, k] =
      product.transposes_a ? std::pair(a.columns, a.rows) : std::pair(a.rows, a.columns);
  const auto [depth, n] =
      product.transposes_b ? std::pair(b.columns, b.rows) : std::pair(b.rows, b.columns);
  if (k != depth || c.rows != m || c.columns != n || d.rows != m || d.columns != n) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool known =
      a.type == b.type && c.type == d.type && (d.type == a.type || d.type == DType::fp32);
  return known ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) {
  static char context = 0;
  *lightHandle = reinterpret_cast<cublasLtHandle_t>(&context);
  return CUBLAS_STATUS_SUCCESS;
}

size_t cublasLtGetVersion() { return 0; }

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "invalid value";
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t /*size*/,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t ld) {
  Layout layout{DType::fp32, static_cast<Index>(rows), static_cast<Index>(cols), ld};
  if (type == CUDA_R_16BF) layout.type = DType::bf16;
  if (type == CUDA_R_16F) layout.type = DType::fp16;
  const bool valid = ld >= layout.rows && (layout.type != DType::fp32 || type == CUDA_R_32F);
  return valid ? write(layout, matLayout) : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t /*size*/,
                                               cublasComputeType_t computeType,
                                               cudaDataType_t scaleType) {
  require(computeType == CUBLAS_COMPUTE_32F && scaleType == CUDA_R_32F, "sums must be in fp32");
  return write(Product{}, matmulDesc);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void* buf,
                                              size_t sizeInBytes) {
  auto product = read<Product>(matmulDesc);
  const bool is_pointer = attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER;
  if (sizeInBytes != (is_pointer ? sizeof(void*) : sizeof(std::int32_t))) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const auto is = [&](std::int32_t value) {
    return *static_cast<const std::int32_t*>(buf) == value;
  };
  if (is_pointer) {
    product.biases = *static_cast<const void* const*>(buf);
  } else if (attr == CUBLASLT_MATMUL_DESC_TRANSA) {
    product.transposes_a = is(CUBLAS_OP_T);
  } else if (attr == CUBLASLT_MATMUL_DESC_TRANSB) {
    product.transposes_b = is(CUBLAS_OP_T);
  } else if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE && is(CUBLASLT_EPILOGUE_BIAS)) {
    product.adds_biases = true;
  } else {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  return write(product, matmulDesc);
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t pref,
                                                     size_t /*size*/) {
  return write(Needs{}, pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void* buf, size_t sizeInBytes) {
  auto needs = read<Needs>(pref);
  const auto set = [&](auto& field) {
    if (sizeInBytes != sizeof field) return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(&field, buf, sizeof field);
    return write(needs, pref);
  };
  if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return set(needs.workspace);
  if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return set(needs.reductions);
  return set(needs.alignments.at(attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES));
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*lightHandle*/, cublasLtMatmulDesc_t operationDesc,
    cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc,
    cublasLtMatrixLayout_t Ddesc, cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t* heuristicResultsArray, int* returnAlgoCount) {
  const auto needs = read<Needs>(preference);
  require(requestedAlgoCount == 1, "a choice among algorithms");
  require((needs.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) == 0,
          "parts of a sum may be rounded to the output's type");
  *returnAlgoCount = 1;
  write(needs, &heuristicResultsArray->algo);
  return check_shapes(read<Product>(operationDesc), {read<Layout>(Adesc), read<Layout>(Bdesc),
                                                     read<Layout>(Cdesc), read<Layout>(Ddesc)});
}

// It refuses some shapes, so that both of a caller's ways are taken.
cublasStatus_t cublasLtMatmulAlgoCheck(
    cublasLtHandle_t /*lightHandle*/, cublasLtMatmulDesc_t /*operationDesc*/,
    cublasLtMatrixLayout_t /*Adesc*/, cublasLtMatrixLayout_t Bdesc,
    cublasLtMatrixLayout_t /*Cdesc*/, cublasLtMatrixLayout_t /*Ddesc*/,
    const cublasLtMatmulAlgo_t* algo, cublasLtMatmulHeuristicResult_t* result) {
  result->workspaceSize = read<Needs>(algo).workspace;
  return read<Layout>(Bdesc).columns % 3 == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc,
                              const void* B, cublasLtMatrixLayout_t Bdesc, const void* beta,
                              const void* C, cublasLtMatrixLayout_t Cdesc, void* D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
  if (lightHandle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  const auto needs = read<Needs>(algo);
  const auto product = read<Product>(computeDesc);
  const std::array layouts{read<Layout>(Adesc), read<Layout>(Bdesc), read<Layout>(Cdesc),
                           read<Layout>(Ddesc)};
  const std::array<const void*, 4> matrices{A, B, C, D};
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    require(is_device_memory(matrices[i], layouts[i].bytes()), "a matrix is not in device memory");
    const auto offsets = reinterpret_cast<std::uintptr_t>(matrices[i]) |
                         static_cast<std::uintptr_t>(layouts[i].leading * size_of(layouts[i].type));
    require(offsets % needs.alignments[i] == 0, "a matrix is less aligned than was promised");
  }
  if (product.adds_biases) {
    require(is_device_memory(product.biases, layouts[3].rows * size_of(layouts[3].type)),
            "the biases are not in device memory");
    require(reinterpret_cast<std::uintptr_t>(product.biases) % 256 == 0,
            "the biases' address may have chosen the kernel");
  }
  require(C != D || layouts[2].leading == layouts[3].leading, "C and D overlap");
  require(workspaceSizeInBytes >= needs.workspace &&
              reinterpret_cast<std::uintptr_t>(workspace) % 256 == 0 &&
              is_device_memory(workspace, static_cast<Index>(workspaceSizeInBytes)),
          "the workspace is not what was promised");
  ++counts.products;
  enqueue(stream,
          [=, scale = *static_cast<const float*>(alpha), keep = *static_cast<const float*>(beta)] {
            const auto& [a, b, c, d] = layouts;
            const std::vector<float> rows = lines_of(A, a, !product.transposes_a);
            const std::vector<float> columns = lines_of(B, b, product.transposes_b);
            const Index depth = std::ssize(rows) / d.rows;
            for (Index j = 0; j < d.columns; ++j) {
              for (Index i = 0; i < d.rows; ++i) {
                float sum = 0;
                for (Index k = 0; k < depth; ++k)
                  sum += rows[i * depth + k] * columns[j * depth + k];
                const float kept = keep == 0 ? 0 : keep * load_number(C, c.type, j * c.leading + i);
                const float bias = product.adds_biases ? load_number(product.biases, d.type, i) : 0;
                store_number(D, d.type, j * d.leading + i, scale * sum + kept + bias);
              }
            }
          });
  return check_shapes(product, layouts);
}
