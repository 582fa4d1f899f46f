// Takes the place of model/kernels/cuda/cudnn.cpp. It finds every element by the extents and
// strides that the graph is given, and rounds probabilities before it multiplies them, as tensor
// cores do.
#include <algorithm>
#include <numeric>
#include <set>
#include <vector>

#include "model/kernels/cuda/cuda.hpp"
#include "model/kernels/gpu/dense_attention.hpp"
#include "tests/gpu/simulated/simulation.hpp"

namespace lockstep {
namespace {

using gpu::Role;

/// A tensor's values, with its extents' last fastest.
class Tensor {
 public:
  Tensor(const gpu::DenseProblem& problem, Role role, void* data)
      : extents_(problem.extents(role)),
        strides_(problem.strides(role)),
        dtype_(role == Role::log_sums ? DType::fp32 : problem.shape.dtype),
        data_(data),
        values_(extents_[0] * extents_[1] * extents_[2] * extents_[3]) {
    const Index bytes = (offset_of(std::ssize(values_) - 1) + 1) * size_of(dtype_);
    simulated::require(simulated::is_device_memory(data, bytes),
                       "a tensor is not in device memory");
    simulated::require(reinterpret_cast<std::uintptr_t>(data) % 16 == 0 &&
                           (role == Role::log_sums || strides_[2] % 8 == 0),
                       "a tensor is not aligned");
  }

  Tensor& load() {
    for (Index i = 0; i < std::ssize(values_); ++i)
      values_[i] = load_number(data_, dtype_, offset_of(i));
    return *this;
  }
  void store() const {
    for (Index i = 0; i < std::ssize(values_); ++i)
      store_number(data_, dtype_, offset_of(i), values_[i]);
  }

  /// `head` counts query heads over all rows.
  float* at(Index head, Index heads, Index position) {
    const Index own = head * extents_[1] / heads;
    return &values_[(own * extents_[2] + position) * extents_[3]];
  }

 private:
  Index offset_of(Index index) const {
    Index offset = 0;
    for (int axis = 3; axis >= 0; index /= extents_[axis--]) {
      offset += index % extents_[axis] * strides_[axis];
    }
    return offset;
  }

  gpu::Axes extents_, strides_;
  DType dtype_;
  void* data_;
  std::vector<float> values_;
};

struct Tensors {
  Tensor queries, keys, values, output;

  Tensors(const gpu::DenseProblem& problem, const gpu::DenseHeads& heads)
      : queries(problem, Role::queries, heads.queries.data),
        keys(problem, Role::keys, heads.keys.data),
        values(problem, Role::values, heads.values.data),
        output(problem, Role::output, heads.output.data) {}
};

class DenseAttention {
 public:
  DenseAttention(const gpu::DenseProblem& problem, const gpu::DenseOperands& operands)
      : shape_(problem.shape),
        length_(problem.is_padded ? *operands.row_length : shape_.length),
        given_(problem, operands.values),
        log_sums_(problem, Role::log_sums, operands.log_sums) {
    for (Tensor* input : {&given_.queries, &given_.keys, &given_.values}) input->load();
  }

  void forward() {
    for_each_query([&](Index query, const auto& at) {
      std::vector<float> scores(query + 1);
      for (Index key = 0; key <= query; ++key) scores[key] = score(at, query, key);
      const float highest = std::ranges::max(scores);
      float sum = 0;
      for (float& each : scores) sum += each = expf(each - highest);
      *at(log_sums_, query) = highest + logf(sum);
      for (Index key = 0; key <= query; ++key) {
        add(rounded(scores[key]) / sum, at(given_.values, key), at(given_.output, query));
      }
    });
    given_.output.store();
    log_sums_.store();
  }

  void backward(Tensors d) {
    for (Tensor* input : {&given_.output, &log_sums_, &d.output}) input->load();
    for_each_query([&](Index query, const auto& at) {
      const float mean = dot(at(d.output, query), at(given_.output, query));
      for (Index key = 0; key <= query; ++key) {
        const float weight = expf(score(at, query, key) - *at(log_sums_, query));
        const float surprise = dot(at(d.output, query), at(given_.values, key)) - mean;
        const float d_score = rounded(weight * surprise * scale());
        add(rounded(weight), at(d.output, query), at(d.values, key));
        add(d_score, at(given_.keys, key), at(d.queries, query));
        add(d_score, at(given_.queries, query), at(d.keys, key));
      }
    });
    for (const Tensor* result : {&d.queries, &d.keys, &d.values}) result->store();
  }

 private:
  struct InHead {
    Index head, heads;
    float* operator()(Tensor& tensor, Index position) const {
      return tensor.at(head, heads, position);
    }
  };

  void for_each_query(const std::function<void(Index, const InHead&)>& body) const {
    for (Index head = 0; head < shape_.rows * shape_.heads; ++head) {
      for (Index query = 0; query < length_; ++query) body(query, {head, shape_.heads});
    }
  }

  float scale() const { return 1 / sqrtf(static_cast<float>(shape_.head_size)); }
  float score(const InHead& at, Index query, Index key) {
    return dot(at(given_.queries, query), at(given_.keys, key)) * scale();
  }
  float dot(const float* x, const float* y) const {
    return std::inner_product(x, x + shape_.head_size, y, 0.0F);
  }
  void add(float factor, const float* x, float* sum) const {
    for (Index i = 0; i < shape_.head_size; ++i) sum[i] += factor * x[i];
  }
  float rounded(float value) const {
    return shape_.dtype == DType::bf16 ? from_bf16(to_bf16(value)) : from_fp16(to_fp16(value));
  }

  gpu::DenseShape shape_;
  Index length_;
  Tensors given_;
  Tensor log_sums_;
};

}  // namespace

void cuda::start_cudnn(const ExecSpace& /*space*/) {}

std::size_t cuda::cudnn_version() {
  const char* given = std::getenv("SIMULATED_CUDNN");
  return given == nullptr ? 99900 : std::stoul(given);
}

std::string cuda::nvrtc_version() {
  const char* given = std::getenv("SIMULATED_NVRTC");
  return given == nullptr ? "0.0" : given;
}

void gpu::run_in_library(const ExecSpace& space, const DenseProblem& problem,
                         const DenseOperands& operands) {
  simulated::require(problem.shape.head_size <= 128, "an A100's cuDNN has no heads so large");
  simulated::require(!problem.is_padded || (problem.shape.rows == 1 &&
                                            simulated::is_device_memory(operands.row_length, 4)),
                     "a padded row's length is not in device memory");
  static std::set<decltype(problem.key())> graphs;
  if (graphs.insert(problem.key()).second) ++simulated::counts.library_graphs;
  simulated::require(simulated::is_device_memory(operands.workspace, problem.workspace_bytes),
                     "cuDNN's workspace is not in device memory");
  ++simulated::counts.library_attentions;
  simulated::enqueue(cuda_stream_of(space), [problem, operands] {
    memset(operands.workspace, 0xff, problem.workspace_bytes);
    DenseAttention attention(problem, operands);
    problem.backward ? attention.backward({problem, operands.gradients}) : attention.forward();
  });
}

}  // namespace lockstep
