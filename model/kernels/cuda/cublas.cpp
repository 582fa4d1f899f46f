// Matrix products through cuBLASLt. Its bits repeat for one version on one kind of GPU as long as
// its heuristic is asked the same question, so nothing in the question may follow the layout.
#include <cublasLt.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <stdexcept>
#include <utility>

#include "model/core/cuda/stream.hpp"
#include "model/kernels/cuda/cuda.hpp"

namespace lockstep::cuda {
namespace {

/// What NVIDIA recommends for Hopper, and more than earlier GPUs use.
constexpr std::size_t workspace_bytes = std::size_t{32} << 20;

void check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(fmt::format("cuBLASLt cannot {}: {}", action, cublasLtGetStatusString(status)));
}

/// It lasts as long as the process, since CUDA may be gone when static objects are destroyed.
struct Library {
  cublasLtHandle_t handle = nullptr;
  void* workspace = nullptr;
};

const Library& library() {
  static const Library started = [] {
    Library made;
    check(cublasLtCreate(&made.handle), "start");
    cuda::check(cudaMalloc(&made.workspace, workspace_bytes), "allocate cuBLASLt's workspace");
    return made;
  }();
  return started;
}

/// cuBLAS is column-major, so it sees a matrix as its transpose.
cublasLtMatrixLayoutOpaque_t layout_of(const Matrix& matrix) {
  constexpr std::array types{CUDA_R_32F, CUDA_R_16BF, CUDA_R_16F};  // By DType.
  cublasLtMatrixLayoutOpaque_t layout{};
  check(cublasLtMatrixLayoutInit(&layout, types.at(static_cast<std::size_t>(matrix.dtype)),
                                 matrix.columns, matrix.rows, matrix.stride),
        "describe a matrix");
  return layout;
}

/// The heuristic looks at the biases' address, which is a multiple of 256 in every layout.
cublasLtMatmulDescOpaque_t product_of(const Operand& first, const Operand& second,
                                      const void* biases) {
  cublasLtMatmulDescOpaque_t product{};
  // Not one of the FAST types, so fp32 inputs are not rounded to TF32.
  check(cublasLtMatmulDescInit(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a product");
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    check(cublasLtMatmulDescSetAttribute(&product, attribute, &value, sizeof value),
          "describe a product");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, std::int32_t{first.transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  set(CUBLASLT_MATMUL_DESC_TRANSB, std::int32_t{second.transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  if (biases != nullptr) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, std::uint32_t{CUBLASLT_EPILOGUE_BIAS});
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, biases);
  }
  return product;
}

/// Of every row. No kernel needs more than 16 bytes, and more could vary with the allocation.
std::uint32_t alignment_of(const Matrix& matrix) {
  const auto bits = reinterpret_cast<std::uintptr_t>(matrix.data) |
                    static_cast<std::uintptr_t>(matrix.stride * size_of(matrix.dtype)) | 16U;
  return static_cast<std::uint32_t>(bits & (0 - bits));
}

cublasLtMatmulPreferenceOpaque_t preference_for(const std::array<Matrix, 4>& matrices) {
  cublasLtMatmulPreferenceOpaque_t preference{};
  check(cublasLtMatmulPreferenceInit(&preference), "describe a preference");
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value),
          "describe a preference");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{workspace_bytes});
  // The other ways to split a sum round its parts to the output's type.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(matrices[0]));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(matrices[1]));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(matrices[2]));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(matrices[3]));
  return preference;
}

/// cuBLASLt adds biases as it writes a product. It is asked to in the most usual case alone.
bool suits_epilogue(const std::array<Matrix, 4>& matrices) {
  return std::all_of(matrices.begin(), matrices.end(), [](const Matrix& matrix) {
    return matrix.dtype != DType::fp32 && matrix.columns % 8 == 0 && alignment_of(matrix) == 16;
  });
}

/// Its matrices are those of `cublasLtMatmul`: the two factors, the addend and the result.
struct Question {
  cublasLtMatmulDescOpaque_t product;
  std::array<Matrix, 4> matrices;
  std::array<cublasLtMatrixLayoutOpaque_t, 4> layouts{};

  Question(const cublasLtMatmulDescOpaque_t& of_product, const std::array<Matrix, 4>& all)
      : product(of_product), matrices(all) {
    std::ranges::transform(matrices, layouts.begin(), layout_of);
  }

  /// The first suggestion is taken; a choice by timing would differ from run to run.
  std::optional<cublasLtMatmulAlgo_t> ask() {
    cublasLtMatmulPreferenceOpaque_t preference = preference_for(matrices);
    auto& [first, second, added, result] = layouts;
    cublasLtMatmulHeuristicResult_t choice{};
    int choices = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(library().handle, &product, &first, &second, &added, &result,
                                       &preference, 1, &choice, &choices);
    return status == CUBLAS_STATUS_SUCCESS && choices > 0 ? std::optional(choice.algo)
                                                          : std::nullopt;
  }

  bool is_answered_by(const cublasLtMatmulAlgo_t& algorithm) {
    auto& [first, second, added, result] = layouts;
    cublasLtMatmulHeuristicResult_t needs{};
    return cublasLtMatmulAlgoCheck(library().handle, &product, &first, &second, &added, &result,
                                   &algorithm, &needs) == CUBLAS_STATUS_SUCCESS &&
           needs.workspaceSize <= workspace_bytes;
  }
};

/// A new question takes 0.15 ms, and each expert has another number of tokens in every pass. So the
/// question is about the next number with four significant bits, which the library soon remembers.
std::optional<cublasLtMatmulAlgo_t> algorithm_for(Question& exact, bool sums_tokens) {
  const Index tokens = exact.matrices[1].rows;
  const auto unit = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(tokens / 8) | 1));
  if (tokens % unit == 0) return exact.ask();
  auto [first, second, added, result] = exact.matrices;
  second.rows = round_up(tokens, unit);
  if (sums_tokens) {
    first.rows = second.rows;
  } else {
    added.rows = result.rows = second.rows;
  }
  const auto usual = Question(exact.product, {first, second, added, result}).ask();
  return usual && exact.is_answered_by(*usual) ? usual : exact.ask();
}

}  // namespace

void start_cublas() { library(); }

std::string cublas_version() { return version_text(cublasLtGetVersion()); }

// transpose(out) = transpose(b) transpose(a), so the factors change places.
void matmul(const ExecSpace& space, Operand a, Operand b, Matrix addend, Matrix out) {
  if (!addend.empty() && addend.dtype != out.dtype) {
    throw std::logic_error("an addend must have the result's type");
  }
  const void* biases = nullptr;
  if (!addend.empty() && addend.stride == 0) {
    if (suits_epilogue({a.matrix, b.matrix, addend, out})) {
      biases = std::exchange(addend, {}).data;
    } else {
      tuned_kernels().convert(space, std::exchange(addend, out), out);
    }
  }
  const float one = 1;
  const float keep = addend.empty() ? 0 : 1;
  if (addend.empty()) addend = out;

  Question question(product_of(b, a, biases), {b.matrix, a.matrix, addend, out});
  const std::optional<cublasLtMatmulAlgo_t> algorithm =
      a.transposed && b.transposed ? question.ask() : algorithm_for(question, a.transposed);
  if (!algorithm) {
    throw Error(fmt::format("cuBLASLt has no kernel for a {} product of {} x {} and {} x {}",
                            name_of(a.matrix.dtype), a.rows(), a.columns(), b.rows(), b.columns()));
  }
  auto& [first, second, added, result] = question.layouts;
  check(cublasLtMatmul(library().handle, &question.product, &one, b.matrix.data, &first,
                       a.matrix.data, &second, &keep, addend.data, &added, out.data, &result,
                       &*algorithm, library().workspace, workspace_bytes, cuda_stream_of(space)),
        "multiply");
}

}  // namespace lockstep::cuda
