// The three passes of attention. As in flash attention, both backward passes compute the scores
// again, so that no sum has two owners. The bits do not depend on which block takes a task.
#include <cfloat>

#include "model/kernels/hopper/attention_steps.cuh"

namespace lockstep::hopper {
namespace {

/// Of a thread's two rows.
struct RunningSoftmax {
  float highest[2] = {-FLT_MAX, -FLT_MAX};  ///< An exponent of 2.
  float own_sum[2] = {};                    ///< Over this thread's columns.
  float shrink[2];                          ///< Brings earlier sums to the latest tile's scale.

  template <int cells>
  LOCKSTEP_ON_HOPPER void exponentiate(float factor, float (&scores)[cells]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float top = -INFINITY;
#pragma unroll
      for (int i = 0; i < cells / 2; ++i) top = fmaxf(top, scores[cell_of(row, i)]);
      top = fmaxf(highest[row], highest_of_row(top) * factor);
      shrink[row] = quick_exp2(highest[row] - top);
      highest[row] = top;
      own_sum[row] *= shrink[row];
    }
#pragma unroll
    for (int i = 0; i < cells; ++i) {
      scores[i] = quick_exp2(fmaf(scores[i], factor, -highest[row_of(i)]));
      own_sum[row_of(i)] += scores[i];
    }
  }
};

/// The softmax of one tile runs beside the product with the values of the tile before.
template <class Group>
LOCKSTEP_ON_HOPPER void attend(const Group& g) {
  auto& ring = g.pipe.other_ring;
  g.skip_earlier_tiles();
  if (g.is_idle) return g.pipe.own_ring.release();
  typename Group::Sums output = {};
  typename Group::Scores scores;
  typename Group::Weights weights;
  RunningSoftmax softmax;

  ring.await_full();
  begin_products();
  g.start_dots(scores, 0);
  await_products<0>();
  pin(scores);
  g.hide_masked(scores, g.first_tile);
  softmax.exponentiate(g.factor, scores);
  g.narrow(scores, weights);
  int previous = ring.buffer;
  ring.advance();
  for (int tile = g.first_tile + 1; tile < g.end_tile; ++tile) {
    ring.await_full();
    pin(output);
    begin_products();
    g.start_dots(scores, 0);
    g.start_adding(output, weights, g.pipe.other(1, previous));
    await_products<1>();
    pin(scores);
    g.hide_masked(scores, tile);
    softmax.exponentiate(g.factor, scores);
    await_products<0>();
    pin(output);
    pin(scores);
    ring.release(previous);
#pragma unroll
    for (int i = 0; i < Group::sum_cells; ++i) output[i] *= softmax.shrink[row_of(i)];
    g.narrow(scores, weights);
    previous = ring.buffer;
    ring.advance();
  }
  g.pipe.own_ring.release();
  pin(output);
  begin_products();
  g.start_adding(output, weights, g.pipe.other(1, previous));
  float sums[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    sums[row] = sum_of_row(softmax.own_sum[row]);
    if (lane() % 4 == 0 && g.exists(row)) {
      g.log_sum(row) = fmaf(softmax.highest[row], 1 / log2_e, logf(sums[row]));
    }
  }
  await_products<0>();
  pin(output);
  ring.release(previous);
  g.skip_later_tiles();
  g.store(output, __fdividef(1, sums[0]), __fdividef(1, sums[1]), g.call.first_result);
}

/// Each output's dot product with its gradient. Every score's gradient is taken relative to it.
template <class Pipe>
LOCKSTEP_ON_HOPPER void take_output_dots(const WarpGroup<Pipe>& g, float (&dots)[2]) {
  g.pipe.other_ring.await_full();
#pragma unroll
  for (int k = 0; k < Pipe::head_size / 16; ++k) {
    const int row = k / 4 * own_tokens + 16 * g.warp + lane() % 16;
    const int offset = row * panel_row_bytes + 16 * ((k % 4 * 2 + lane() / 16) ^ lane() % 8);
    std::uint32_t gradients[4];
    std::uint32_t outputs[4];
    load_square(g.part_of(g.pipe.own(1)) + offset, gradients);
    load_square(g.part_of(g.pipe.other(0)) + offset, outputs);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      dots[row_of(i)] =
          fmaf(half_of(gradients[i / 2], i % 2), half_of(outputs[i / 2], i % 2), dots[row_of(i)]);
    }
  }
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    dots[row] = sum_of_row(dots[row]);
    if (lane() % 4 == 0 && g.exists(row)) {
      g.call.output_dots[g.token(row) * g.call.output_dot_stride + g.task.head] = dots[row];
    }
  }
  g.pipe.other_ring.release();
  g.pipe.other_ring.advance();
}

template <class Group>
LOCKSTEP_ON_HOPPER void differentiate_queries(const Group& g) {
  auto& ring = g.pipe.other_ring;
  const float log2_sums[2] = {g.log_sum(0) * log2_e, g.log_sum(1) * log2_e};
  float output_dots[2] = {};
  take_output_dots(g, output_dots);
  g.skip_earlier_tiles();
  if (g.is_idle) return g.pipe.own_ring.release();
  typename Group::Sums sums = {};
  for (int tile = g.first_tile; tile < g.end_tile; ++tile) {
    typename Group::Scores scores;
    typename Group::Scores gradients;
    typename Group::Weights weights;
    ring.await_full();
    begin_products();
    g.start_dots(scores, 0);
    g.start_dots(gradients, 1);
    await_products<1>();
    pin(scores);
    g.hide_masked(scores, tile);
#pragma unroll
    for (int i = 0; i < Group::score_cells; ++i) {
      scores[i] = quick_exp2(fmaf(scores[i], g.factor, -log2_sums[row_of(i)]));
    }
    pin(scores);
    await_products<0>();
    pin(gradients);
    if (tile + 1 == g.end_tile) g.pipe.own_ring.release();
#pragma unroll
    for (int i = 0; i < Group::score_cells; ++i) {
      gradients[i] = scores[i] * (gradients[i] - output_dots[row_of(i)]);
    }
    g.narrow(gradients, weights);
    pin(sums);
    begin_products();
    g.start_adding(sums, weights, g.pipe.other(0));
    await_products<0>();
    pin(sums);
    ring.release();
    ring.advance();
  }
  g.skip_later_tiles();
  g.store(sums, g.call.scale, g.call.scale, g.call.first_result);
}

/// The query heads that share a key add to its sums in their order.
template <class Group>
LOCKSTEP_ON_HOPPER void differentiate_keys(const Group& g) {
  auto& ring = g.pipe.other_ring;
  typename Group::Sums key_sums = {};
  typename Group::Sums value_sums = {};
  for (int heads_left = g.call.heads_per_key; heads_left > 0; --heads_left) {
    g.skip_earlier_tiles();
    for (int tile = g.first_tile; tile < g.end_tile; ++tile) {
      typename Group::Scores scores;
      typename Group::Scores gradients;
      typename Group::Weights of_values;
      typename Group::Weights of_keys;
      ring.await_full();
      begin_products();
      g.start_dots(scores, 0);
      g.start_dots(gradients, 1);
      // The figures of two neighbouring queries, for four cells.
      const float4* figures = reinterpret_cast<const float4*>(g.pipe.figures()) + lane() % 4;
      await_products<1>();
      pin(scores);
      g.hide_masked(scores, tile);
#pragma unroll
      for (int i = 0; i < Group::score_cells; ++i) {
        const float4 two = figures[i / 4 * 4];
        scores[i] = quick_exp2(fmaf(scores[i], g.factor, -(i % 2 == 0 ? two.x : two.z)));
      }
      pin(scores);
      await_products<0>();
      pin(gradients);
      if (tile + 1 == g.end_tile && heads_left == 1) g.pipe.own_ring.release();
#pragma unroll
      for (int i = 0; i < Group::score_cells; ++i) {
        const float4 two = figures[i / 4 * 4];
        gradients[i] = scores[i] * (gradients[i] - (i % 2 == 0 ? two.y : two.w));
      }
      g.narrow(scores, of_values);
      g.narrow(gradients, of_keys);
      pin(key_sums);
      pin(value_sums);
      begin_products();
      g.start_adding(value_sums, of_values, g.pipe.other(1));
      g.start_adding(key_sums, of_keys, g.pipe.other(0));
      await_products<0>();
      pin(key_sums);
      pin(value_sums);
      ring.release();
      ring.advance();
    }
    g.skip_later_tiles();
  }
  if (g.is_idle) return g.pipe.own_ring.release();
  g.store(key_sums, g.call.scale, g.call.scale, g.call.first_result);
  g.store(value_sums, 1, 1, g.call.second_result);
}

template <class Pipe>
__global__ void __launch_bounds__(Pipe::threads, 1) attention(const __grid_constant__ Call call) {
  extern __shared__ char memory[];
  const int warp = uniform(threadIdx.x / 32);
  Pipe pipe(call, __cvta_generic_to_shared(memory));
  // The first group only fetches, and leaves its registers to the others.
  if (warp < 4) {
    give_up_registers<40>();
    if (warp == 0) pipe.fetch_all();
    return;
  }
  take_registers<232>();
  for (;; pipe.own_ring.advance()) {
    pipe.own_ring.await_full();
    Task task = pipe.task();
    task.length = uniform(task.length);
    task.first = uniform(task.first);
    if (task.length < 0) return;
    const WarpGroup<Pipe> group(pipe, task, warp - 4);
    if constexpr (Pipe::pass == Pass::forward) {
      attend(group);
    } else if constexpr (Pipe::pass == Pass::query_gradients) {
      differentiate_queries(group);
    } else {
      differentiate_keys(group);
    }
  }
}

template <class Pipe>
cudaError_t launch_with(const Call& call, int blocks, cudaStream_t stream) {
  static const cudaError_t allowed = cudaFuncSetAttribute(
      attention<Pipe>, cudaFuncAttributeMaxDynamicSharedMemorySize, Pipe::shared_bytes);
  if (allowed != cudaSuccess) return allowed;
  attention<Pipe><<<blocks, Pipe::threads, Pipe::shared_bytes, stream>>>(call);
  return cudaGetLastError();
}

template <int head_size>
auto launcher_of(Pass pass) {
  if (pass == Pass::forward) return launch_with<Pipeline<Pass::forward, head_size>>;
  if (pass == Pass::query_gradients) return launch_with<Pipeline<Pass::query_gradients, head_size>>;
  return launch_with<Pipeline<Pass::key_gradients, head_size>>;
}

}  // namespace

cudaError_t launch(Pass pass, int head_size, const Call& call, int blocks, cudaStream_t stream) {
  return (head_size == 64 ? launcher_of<64>(pass) : launcher_of<128>(pass))(call, blocks, stream);
}

}  // namespace lockstep::hopper
