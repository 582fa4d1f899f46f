// Dense attention through cuDNN's graphs.
#include "model/kernels/cuda/cudnn.hpp"

#include <cudnn_frontend.h>
#include <fmt/core.h>
#include <nvrtc.h>

#include <algorithm>
#include <map>
#include <memory>

#include "model/core/errors.hpp"
#include "model/kernels/cuda/cuda.hpp"

namespace lockstep {
namespace {

namespace frontend = cudnn_frontend;
using Tensor = frontend::graph::Tensor_attributes;

using enum gpu::Role;

/// Ids are a graph's names for its tensors. A gradient's is this much over that of its values.
constexpr std::int64_t gradient = 10;
std::int64_t id_of(gpu::Role role, std::int64_t offset) {
  return 1 + static_cast<std::int64_t>(role) + offset;
}
constexpr std::int64_t query_count_id = 20;
constexpr std::int64_t key_count_id = 21;

void check(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw Error(fmt::format("cuDNN cannot {}: {}", action, cudnnGetErrorString(status)));
}

void check(frontend::error_t status, const char* action) {
  if (status.is_bad())
    throw Error(fmt::format("cuDNN cannot {}: {}", action, status.get_message()));
}

/// It lasts as long as the process, like the graphs.
cudnnHandle_t handle() {
  static cudnnHandle_t started = [] {
    cudnnHandle_t made = nullptr;
    check(cudnnCreate(&made), "start");
    return made;
  }();
  return started;
}

Tensor& lay_out(Tensor& tensor, const gpu::DenseProblem& problem, gpu::Role role,
                std::int64_t offset) {
  const gpu::Axes extents = problem.extents(role);
  const gpu::Axes strides = problem.strides(role);
  if (role == log_sums) tensor.set_data_type(frontend::DataType_t::FLOAT);
  return tensor.set_uid(id_of(role, offset))
      .set_dim({extents.begin(), extents.end()})
      .set_stride({strides.begin(), strides.end()});
}

/// One problem's graph. Its kernel is the first deterministic one that cuDNN's heuristic suggests.
/// The front end by itself would pass over a kernel that fails to compile, without a word.
class AttentionGraph : public frontend::graph::Graph {
 public:
  explicit AttentionGraph(const gpu::DenseProblem& problem) : problem_(problem) {}

  /// It compiles nothing. Without a handle, the device must have been described.
  frontend::error_t choose_kernel(cudnnHandle_t library) {
    add_operation();
    frontend::error_t status = validate();
    if (status.is_good()) status = build_operation_graph(library);
    if (status.is_good()) status = create_execution_plans({frontend::HeurMode_t::A});
    if (status.is_bad()) return status;
    const auto is_deterministic = [](const std::vector<frontend::NumericalNote_t>& notes) {
      return std::ranges::count(notes, frontend::NumericalNote_t::NONDETERMINISTIC) == 0;
    };
    const auto chosen = std::ranges::find_if(plans.numeric_notes, is_deterministic);
    if (chosen == plans.numeric_notes.end()) {
      return {frontend::error_code_t::GRAPH_NOT_SUPPORTED, "no kernel is deterministic"};
    }
    kernel_ = chosen - plans.numeric_notes.begin();
    // The front end takes a part of the workspace for itself.
    deselect_workspace_greater_than(problem_.workspace_bytes - get_fe_workspace_size_subtree());
    return plans.check_support_at_index(kernel_);
  }

  void compile() {
    frontend::error_t status = choose_kernel(handle());
    if (status.is_good()) status = build_plan_at_index(kernel_);
    std::int64_t needed = 0;
    if (status.is_good()) status = get_workspace_size_plan_at_index(kernel_, needed);
    if (status.is_bad()) fail(status.get_message().substr(0, status.get_message().find('\n')));
    if (needed > problem_.workspace_bytes) fail(fmt::format("it needs {} MiB", needed >> 20));
  }

  void run(const gpu::DenseOperands& operands) const {
    std::unordered_map<std::int64_t, void*> addresses{{id_of(log_sums, 0), operands.log_sums}};
    const auto bind = [&](const gpu::DenseHeads& heads, std::int64_t offset) {
      addresses.insert({{id_of(queries, offset), heads.queries.data},
                        {id_of(keys, offset), heads.keys.data},
                        {id_of(values, offset), heads.values.data},
                        {id_of(output, offset), heads.output.data}});
    };
    bind(operands.values, 0);
    if (problem_.backward) bind(operands.gradients, gradient);
    if (problem_.is_padded) {
      addresses.insert(
          {{query_count_id, operands.row_length}, {key_count_id, operands.row_length}});
    }
    check(execute_plan_at_index(handle(), addresses, operands.workspace, kernel_), "run attention");
  }

 private:
  [[noreturn]] void fail(const std::string& cause) const {
    const gpu::DenseShape& shape = problem_.shape;
    throw Error(fmt::format(
        "cuDNN {} cannot compile the {} pass of attention on {} rows of {} tokens, with {} heads "
        "of {} in {}: {}; check that this node has the libraries of NVRTC and the driver, or set "
        "LOCKSTEP_CUDNN=off on all ranks",
        cuda::version_text(cuda::cudnn_version()), problem_.backward ? "backward" : "forward",
        shape.rows, shape.length, shape.heads, shape.head_size, name_of(shape.dtype), cause));
  }

  std::shared_ptr<Tensor> input(gpu::Role role, std::int64_t offset = 0) {
    Tensor described;
    return tensor(lay_out(described, problem_, role, offset));
  }

  void keep(const std::shared_ptr<Tensor>& result, gpu::Role role, std::int64_t offset = 0) const {
    lay_out(*result, problem_, role, offset).set_output(true);
  }

  template <class Options>
  Options options() {
    Options made;
    made.set_causal_mask(true).set_attn_scale(1.0F /
                                              sqrtf(static_cast<float>(problem_.shape.head_size)));
    if (!problem_.is_padded) return made;
    const auto count = [&](std::int64_t id) {
      return tensor(Tensor()
                        .set_uid(id)
                        .set_dim({1, 1, 1, 1})
                        .set_stride({1, 1, 1, 1})
                        .set_data_type(frontend::DataType_t::INT32));
    };
    // With the length, the kernel skips the padding's tiles.
    made.set_padding_mask(true)
        .set_seq_len_q(count(query_count_id))
        .set_seq_len_kv(count(key_count_id));
    return made;
  }

  void add_operation() {
    using frontend::DataType_t;
    set_io_data_type(problem_.shape.dtype == DType::bf16 ? DataType_t::BFLOAT16 : DataType_t::HALF)
        .set_intermediate_data_type(DataType_t::FLOAT)
        .set_compute_data_type(DataType_t::FLOAT);
    if (!problem_.backward) {
      const auto results =
          sdpa(input(queries), input(keys), input(values),
               options<frontend::graph::SDPA_attributes>().set_generate_stats(true));
      keep(results[0], output);
      keep(results[1], log_sums);
      return;
    }
    const auto results = sdpa_backward(
        input(queries), input(keys), input(values), input(output), input(output, gradient),
        input(log_sums),
        options<frontend::graph::SDPA_backward_attributes>().set_deterministic_algorithm(true));
    keep(results[0], queries, gradient);
    keep(results[1], keys, gradient);
    keep(results[2], values, gradient);
  }

  gpu::DenseProblem problem_;
  std::int64_t kernel_ = 0;
};

/// A graph is compiled when it first comes, which is in the self-test.
const AttentionGraph& compiled_graph(const gpu::DenseProblem& problem) {
  static auto& graphs = *new std::map<decltype(problem.key()), std::shared_ptr<AttentionGraph>>;
  std::shared_ptr<AttentionGraph>& known = graphs[problem.key()];
  if (!known) {
    auto graph = std::make_shared<AttentionGraph>(problem);
    graph->compile();
    known = graph;
  }
  return *known;
}

}  // namespace

void cuda::start_cudnn(const ExecSpace& space) {
  check(cudnnSetStream(handle(), cuda_stream_of(space)), "use the kernels' stream");
}

std::size_t cuda::cudnn_version() { return cudnnGetVersion(); }

std::string cuda::nvrtc_version() {
  int major = 0;
  int minor = 0;
  if (nvrtcVersion(&major, &minor) != NVRTC_SUCCESS) throw Error("NVRTC gives no version");
  return fmt::format("{}.{}", major, minor);
}

std::string cuda::cudnn_objection(const gpu::DenseProblem& problem, int architecture,
                                  const std::string& device) {
  const auto properties = std::make_shared<frontend::DeviceProperties>();
  check(properties->deserialize({device.begin(), device.end()}), "read a device's description");
  const auto graph = std::make_shared<AttentionGraph>(problem);
  graph->set_sm_version(architecture).set_device_properties(properties);
  frontend::error_t status = graph->choose_kernel(nullptr);
  return status.is_good() ? "" : status.get_message();
}

void gpu::run_in_library(const ExecSpace& space, const DenseProblem& problem,
                         const DenseOperands& operands) {
  cuda::start_cudnn(space);
  compiled_graph(problem).run(operands);
}

}  // namespace lockstep
