#include "jobs/benchmark/traffic.hpp"

#include <algorithm>
#include <limits>
#include <stdexcept>

namespace lockstep {
namespace {

/// The entries of `Kernels` are plain functions, so they count into this.
struct {
  GpuTraffic traffic;
  TrafficLayout layout;
  bool is_backward = false;
  bool is_repeated = false;
} counting;

Index elements_of(const Matrix& matrix) {
  return matrix.empty() ? 0 : matrix.rows * matrix.columns;
}

/// A row that stands for all stays in the cache.
template <class... Matrices>
Index bytes_of(const Matrices&... all) {
  return ((all.stride == 0 ? 0 : elements_of(all) * size_of(all.dtype)) + ...);
}

template <class... Matrices>
Index narrow_bytes_of(const Matrices&... all) {
  return 2 * (elements_of(all) + ...);
}

/// A call takes as long as its bytes or its arithmetic, whichever is slower.
void count_call(GpuTraffic::Kind kind, Index bytes, Index least_bytes,
                double arithmetic_seconds = 0) {
  const auto tokens = static_cast<double>(counting.layout.size.tokens);
  const double memory_seconds = static_cast<double>(bytes) / GpuTraffic::bytes_a_second;
  PassTraffic& pass = counting.traffic.passes.at(kind);
  pass.bytes += static_cast<double>(bytes) / tokens;
  pass.least_bytes += counting.is_repeated ? 0 : static_cast<double>(least_bytes) / tokens;
  pass.seconds +=
      (std::max(memory_seconds, arithmetic_seconds) + GpuTraffic::seconds_a_call) / tokens;
}

void count_needed(GpuTraffic::Kind kind, Index bytes) { count_call(kind, bytes, bytes); }

void count_products(Kernels& kernels) {
  kernels.matmul = [](const ExecSpace&, Operand a, Operand b, Matrix addend, Matrix out) {
    // A weight's gradient is fp32, and so is the residual stream, which is added in the product.
    Index least = addend.stride > 0 ? bytes_of(addend, out) : narrow_bytes_of(out);
    if (a.transposed) least = addend.empty() ? bytes_of(out) : 0;
    count_call(GpuTraffic::products, bytes_of(a.matrix, b.matrix, addend, out),
               bytes_of(a.matrix, b.matrix) + least,
               2 * static_cast<double>(elements_of(out) * a.columns()) / GpuTraffic::product_flops);
  };
  // Two products forward and five backward, each of the keys that a query sees.
  static const auto attend = [](const Attention& all, Index products, Index passes) {
    const Index keys = all.mask.is_causal ? all.longest_row / 2 : all.longest_row;
    const Index bytes = passes * bytes_of(all.queries, all.keys, all.values, all.output);
    count_call(GpuTraffic::attention, bytes, bytes,
               static_cast<double>(2 * products * keys * elements_of(all.queries)) /
                   GpuTraffic::attention_flops);
  };
  kernels.attention = [](const ExecSpace&, const Attention& all) { attend(all, 2, 1); };
  kernels.attention_backward = [](const ExecSpace&, const Attention& all,
                                  const AttentionGradients&) { attend(all, 5, 2); };
}

/// A backward pass writes the activation again, which it need not if that were saved.
void count_activations(Kernels& kernels) {
  kernels.activate = [](const ExecSpace&, Activation, Matrix input, Matrix out) {
    count_needed(GpuTraffic::activations, bytes_of(input, out));
  };
  kernels.activate_backward = [](const ExecSpace&, Activation, Matrix input, Matrix out, Matrix dy,
                                 Matrix dx) {
    count_call(GpuTraffic::activations, bytes_of(input, out, dy, dx),
               narrow_bytes_of(input, dy, dx));
  };
  kernels.swiglu = [](const ExecSpace&, Matrix gate, Matrix up, Matrix out) {
    count_needed(GpuTraffic::activations, bytes_of(gate, up, out));
  };
  kernels.swiglu_backward = [](const ExecSpace&, Matrix gate, Matrix up, Matrix out, Matrix dy,
                               Matrix d_gate, Matrix d_up) {
    const Index needed = bytes_of(gate, up, dy, d_gate, d_up);
    count_call(GpuTraffic::activations, needed + bytes_of(out), needed);
  };
}

void count_gates(Kernels& kernels) {
  kernels.gate = [](const ExecSpace&, const Gating& of, Matrix out) {
    count_needed(GpuTraffic::activations, bytes_of(of.gate, of.input, out));
  };
  kernels.gate_backward = [](const ExecSpace&, const Gating& of, Matrix out,
                             const GatingGradients& d) {
    const Index needed = bytes_of(of.gate, of.input, d.output, d.gate, d.input);
    count_call(GpuTraffic::activations, needed + bytes_of(out), needed);
  };
}

void count_rowwise(Kernels& kernels) {
  kernels.norm = [](const ExecSpace&, Matrix input, const Norming&, Matrix out) {
    count_call(GpuTraffic::norms, bytes_of(input, out),
               counting.is_backward ? 0 : bytes_of(input, out));
  };
  kernels.norm_backward = [](const ExecSpace&, Matrix input, const Norming& norming,
                             const NormGradients& d) {
    const Index strip_floats =
        needs_of(BackEnd::gpu).norm_scratch_floats(norming.rows_in(input), norming.width_in(input));
    const Index others = bytes_of(input, d.input, d.addend, d.rounded);
    count_call(GpuTraffic::norms,
               others + bytes_of(d.output) + (d.weight.sums == nullptr ? 0 : 8 * strip_floats),
               others + narrow_bytes_of(d.output));
  };
  kernels.rotate = [](const ExecSpace&, Matrix table, float, Index, Matrix heads) {
    count_needed(GpuTraffic::rotation, bytes_of(table, heads, heads));
  };
  // The cache is assumed to hold nothing for the second reading.
  kernels.cross_entropy = [](const ExecSpace&, Matrix logits, const Token*, float, float*,
                             Matrix gradient) {
    count_call(GpuTraffic::loss, bytes_of(logits, logits, gradient),
               narrow_bytes_of(logits, gradient));
  };
}

void count_copies(Kernels& kernels) {
  kernels.fill = [](const ExecSpace&, float, Matrix out) {
    count_needed(GpuTraffic::copies, bytes_of(out));
  };
  // The pass that wrote the source could have written the copy too.
  kernels.convert = [](const ExecSpace&, Matrix source, Matrix out) {
    count_call(GpuTraffic::copies, bytes_of(source, out), narrow_bytes_of(out));
  };
  kernels.blend = [](const ExecSpace&, const Blend& of, Matrix out) {
    count_call(of.bias.empty() ? GpuTraffic::copies : GpuTraffic::biases,
               bytes_of(of.source, of.addend, out), bytes_of(of.addend));
  };
  kernels.gather_rows = [](const ExecSpace&, Matrix table, const std::int32_t*, Matrix out) {
    count_needed(GpuTraffic::copies, bytes_of(table.row_range(0, out.rows), out));
  };
  kernels.scatter_rows = [](const ExecSpace&, Matrix source, const std::int32_t*, Matrix table) {
    count_needed(GpuTraffic::copies, bytes_of(source, table.row_range(0, source.rows)));
  };
}

/// An integer sum is read and written: 16 bytes.
void count_sums(Kernels& kernels) {
  kernels.add_row_sum = [](const ExecSpace&, Matrix rows, float*, Accumulator) {
    const Index strip_floats =
        needs_of(BackEnd::gpu).row_sum_scratch_floats(rows.rows, rows.columns);
    count_call(GpuTraffic::biases, bytes_of(rows) + 8 * strip_floats, bytes_of(rows));
  };
  kernels.add_terms = [](const ExecSpace&, const Terms& terms) {
    Index elements = 0;
    for (const Terms::Tensor& tensor : terms.tensors) elements += tensor.elements;
    count_call(GpuTraffic::sums, 4 * elements + 16 * elements / counting.layout.terms_together,
               4 * elements);
  };
  kernels.add_embedding_gradient = [](const ExecSpace&, Matrix gradient, const Token*, Token,
                                      Accumulator) {
    count_needed(GpuTraffic::sums, bytes_of(gradient) + 16 * elements_of(gradient));
  };
}

Kernels counting_kernels() {
  Kernels kernels{};
  for (const auto install :
       {count_products, count_activations, count_gates, count_rowwise, count_copies, count_sums}) {
    install(kernels);
  }
  kernels.convolve = [](const ExecSpace&, const Convolution&, Matrix) {
    throw std::invalid_argument("there is no model of the time that a DeltaNet takes");
  };
  return kernels;
}

}  // namespace

PassTraffic GpuTraffic::total(const char* name, Kind first) const {
  PassTraffic sum{name};
  for (std::size_t kind = first; kind < passes.size(); ++kind) {
    sum.bytes += passes.at(kind).bytes;
    sum.least_bytes += passes.at(kind).least_bytes;
    sum.seconds += passes.at(kind).seconds;
  }
  return sum;
}

GpuTraffic count_traffic(const ExecSpace& space, const Model& model, const TrafficLayout& layout) {
  if (model.routing) throw std::invalid_argument("the traffic of experts depends on the data");
  counting = {{}, layout};
  const BatchSize size = layout.size;
  // The head clears this gradient, and nothing touches any other memory. So all of it starts here.
  const Buffer memory =
      Buffer::on_device("gradient", size.tokens * model.hidden * Index{sizeof(float)});
  const Matrix stream = Matrix::dense(memory.data(), DType::fp32, size.tokens, model.hidden);
  const Carver endless(memory.data(), std::numeric_limits<Index>::max());

  std::vector<Matrix> weights;
  std::vector<Accumulator> gradients;
  weights.reserve(model.tensors.size());
  gradients.reserve(model.tensors.size());
  Carver of_weights = endless;
  for (const TensorSpec& tensor : model.tensors) {
    weights.push_back(of_weights.matrix(DType::bf16, tensor.rows(), tensor.columns()));
    gradients.push_back({tensor.frozen ? nullptr : reinterpret_cast<Fixed*>(memory.data())});
  }
  DeviceBatch batch{.size = size, .targets = size.tokens - size.rows};
  batch.target_positions = batch.target_tokens = reinterpret_cast<Token*>(memory.data());
  for (const Rotary& rotary : model.rotaries) {
    batch.rotary_tables.push_back(
        {{}, Carver(endless).matrix(DType::fp32, size.tokens, rotary.width())});
  }

  const Kernels kernels = counting_kernels();
  const Pass pass{
      {{DType::bf16, BackEnd::gpu}, space, kernels}, batch, weights, gradients, endless, endless};
  for (const auto& layer : model.layers) layer->forward(pass, stream, stream);
  model.objective->apply(
      {*model.head, pass, batch, MicroBatch{}, stream.floats(), {{pass, stream, stream}}}, 1);
  counting.is_backward = true;
  for (const auto& layer : model.layers) {
    counting.is_repeated = true;
    if (layout.recomputes) layer->forward(pass, stream, {});
    counting.is_repeated = false;
    layer->backward(pass, stream, stream);
  }
  return counting.traffic;
}

}  // namespace lockstep
