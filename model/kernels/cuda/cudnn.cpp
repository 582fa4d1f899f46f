// Dense attention through cuDNN's graphs.
#include "model/kernels/cuda/cudnn.hpp"

#include <cudnn_frontend.h>
#include <fmt/core.h>

#include <cstdio>
#include <map>
#include <optional>
#include <utility>

#include "model/core/errors.hpp"
#include "model/kernels/cuda/cuda.hpp"

namespace lockstep {
namespace {

namespace frontend = cudnn_frontend;
using frontend::graph::Graph;
using Tensor = frontend::graph::Tensor_attributes;

using enum gpu::Role;

/// Ids are a graph's names for its tensors. A gradient's is this much over that of its values.
constexpr std::int64_t gradient = 10;
std::int64_t id_of(gpu::Role role, std::int64_t offset) {
  return 1 + static_cast<std::int64_t>(role) + offset;
}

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

/// Without an architecture it is for the current GPU.
std::shared_ptr<Graph> graph_of(const gpu::DenseProblem& problem,
                                std::optional<int> architecture = {}) {
  using frontend::DataType_t;
  auto graph = std::make_shared<Graph>();
  if (architecture) graph->set_sm_version(*architecture);
  graph
      ->set_io_data_type(problem.shape.dtype == DType::bf16 ? DataType_t::BFLOAT16
                                                            : DataType_t::HALF)
      .set_intermediate_data_type(DataType_t::FLOAT)
      .set_compute_data_type(DataType_t::FLOAT);
  const auto input = [&](gpu::Role role, std::int64_t offset = 0) {
    Tensor tensor;
    return graph->tensor(lay_out(tensor, problem, role, offset));
  };
  const auto keep = [&](const std::shared_ptr<Tensor>& result, gpu::Role role,
                        std::int64_t offset = 0) {
    lay_out(*result, problem, role, offset).set_output(true);
  };
  const float scale = 1.0F / sqrtf(static_cast<float>(problem.shape.head_size));

  if (!problem.backward) {
    frontend::graph::SDPA_attributes options;
    options.set_generate_stats(true).set_causal_mask(true).set_attn_scale(scale);
    const auto results = graph->sdpa(input(queries), input(keys), input(values), options);
    keep(results[0], output);
    keep(results[1], log_sums);
    return graph;
  }
  frontend::graph::SDPA_backward_attributes options;
  options.set_deterministic_algorithm(true).set_causal_mask(true).set_attn_scale(scale);
  const auto results =
      graph->sdpa_backward(input(queries), input(keys), input(values), input(output),
                           input(output, gradient), input(log_sums), options);
  keep(results[0], queries, gradient);
  keep(results[1], keys, gradient);
  keep(results[2], values, gradient);
  return graph;
}

/// Why cuDNN refuses the graph, or nothing. A failure to build what it has accepted may come from
/// this node alone, so that is an error: another kernel there would change the bits.
std::string plan(Graph& graph, Index workspace_bytes) {
  frontend::error_t status = graph.validate();
  if (status.is_good()) status = graph.build_operation_graph(handle());
  if (status.is_good()) status = graph.create_execution_plans({frontend::HeurMode_t::A});
  if (status.is_good()) {
    status = graph.deselect_numeric_notes({frontend::NumericalNote_t::NONDETERMINISTIC})
                 .deselect_workspace_greater_than(workspace_bytes)
                 .check_support();
  }
  if (status.is_bad()) {
    const std::string message = status.get_message();
    return "it says: " + message.substr(0, message.find('\n'));
  }

  check(graph.build_plans(), "build an attention kernel (it needs NVRTC's library at run time)");
  std::int64_t needed = 0;
  check(graph.get_workspace_size(needed), "size its workspace");
  if (needed <= workspace_bytes) return "";
  return fmt::format("it needs a workspace of {} MiB", needed >> 20);
}

void warn_once(const gpu::DenseProblem& problem, const std::string& refusal) {
  static bool warned = false;
  if (std::exchange(warned, true)) return;
  fmt::print(stderr,
             "lockstep: warning: cuDNN refuses attention on rows of {} tokens and heads of {}, so "
             "a slower kernel runs; {}\n",
             problem.shape.length, problem.shape.head_size, refusal);
}

/// Null if cuDNN refuses. A graph is built when its shape first comes.
const Graph* planned_graph(const gpu::DenseProblem& problem) {
  static auto& graphs = *new std::map<decltype(problem.key()), std::shared_ptr<Graph>>;
  if (const auto known = graphs.find(problem.key()); known != graphs.end()) {
    return known->second.get();
  }
  std::shared_ptr<Graph> graph = graph_of(problem);
  if (const std::string refusal = plan(*graph, problem.workspace_bytes); !refusal.empty()) {
    warn_once(problem, refusal);
    graph.reset();
  }
  return (graphs[problem.key()] = graph).get();
}

}  // namespace

void cuda::start_cudnn(const ExecSpace& space) {
  check(cudnnSetStream(handle(), cuda_stream_of(space)), "use the kernels' stream");
}

std::string cuda::cudnn_version() {
  const std::size_t version = cudnnGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::string cuda::cudnn_objection(const gpu::DenseProblem& problem, int architecture) {
  const std::shared_ptr<Graph> graph = graph_of(problem, architecture);
  frontend::error_t status = graph->validate();
  if (status.is_good()) status = graph->build_operation_graph(nullptr);
  return status.is_good() ? "" : status.get_message();
}

bool gpu::library_accepts(const DenseProblem& problem) { return planned_graph(problem) != nullptr; }

void gpu::run_in_library(const ExecSpace& space, const DenseProblem& problem,
                         const DenseOperands& operands) {
  std::unordered_map<std::int64_t, void*> addresses{{id_of(log_sums, 0), operands.log_sums}};
  const auto bind = [&](const PaddedHeads& heads, std::int64_t offset) {
    addresses.insert({{id_of(queries, offset), heads.queries.data},
                      {id_of(keys, offset), heads.keys.data},
                      {id_of(values, offset), heads.values.data},
                      {id_of(output, offset), heads.output.data}});
  };
  bind(operands.values, 0);
  if (problem.backward) bind(operands.gradients, gradient);
  cuda::start_cudnn(space);
  check(planned_graph(problem)->execute(handle(), addresses, operands.workspace), "run attention");
}

}  // namespace lockstep
