// The kernels of products, and the two that make a loss of a product's exponentials.
#include "model/kernels/hopper/endings.cuh"

namespace lockstep::hopper {
namespace {

template <class End, int most>
cudaError_t launch_product(const ProductList<most>& list, int pairs, cudaStream_t stream) {
  using Pipe = ProductPipeline<End, most>;
  static const cudaError_t allowed = cudaFuncSetAttribute(
      product<End, most>, cudaFuncAttributeMaxDynamicSharedMemorySize, Pipe::shared_bytes);
  if (allowed != cudaSuccess) return allowed;
  product<End, most><<<2 * pairs, Pipe::threads, Pipe::shared_bytes, stream>>>(list);
  return cudaGetLastError();
}

constexpr int block_warps = 32;

/// A warp takes a row.
__global__ void __launch_bounds__(32 * block_warps) target_logits(const LossCall call) {
  const int row = blockIdx.x * block_warps + threadIdx.x / 32;
  if (row >= call.rows) return;
  const auto* features = reinterpret_cast<const uint4*>(call.features + row * call.feature_stride);
  const auto* weights =
      reinterpret_cast<const uint4*>(call.weights + call.softmax.targets[row] * call.weight_stride);
  float sum = 0;
  const auto add = [&](std::uint32_t a, std::uint32_t b) {
    sum = fmaf(half_of(a, 1), half_of(b, 1), fmaf(half_of(a, 0), half_of(b, 0), sum));
  };
  for (int piece = lane(); piece < call.depth / 8; piece += 32) {
    const uint4 a = features[piece], b = weights[piece];
    add(a.x, b.x);
    add(a.y, b.y);
    add(a.z, b.z);
    add(a.w, b.w);
  }
  for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_xor_sync(whole_warp, sum, apart);
  if (lane() != 0) return;
  call.softmax.target_logits[row] = call.softmax.shifts[row] = sum;
  if (row == 0) *call.softmax.has_new_shifts = 0;
}

/// A block takes 32 rows, and its warps share out their tiles.
__global__ void __launch_bounds__(32 * block_warps) losses(const LossCall call) {
  const SoftmaxRows& softmax = call.softmax;
  if (softmax.is_second_try && *softmax.has_new_shifts == 0) return;
  __shared__ float2 of_warp[block_warps][32];
  const int row = blockIdx.x * 32 + lane(), warp = threadIdx.x / 32;
  const auto joined = [](float2 a, float2 b) { return float2{a.x + b.x, fmaxf(a.y, b.y)}; };
  float2 all{0, -INFINITY};
#pragma unroll 8
  for (int tile = warp; tile < call.tiles; tile += block_warps)
    all = joined(all, softmax.tile_figures[tile * call.rows + min(row, call.rows - 1)]);
  of_warp[warp][lane()] = all;
  __syncthreads();
  if (warp != 0 || row >= call.rows) return;
  for (int other = 1; other < block_warps; ++other) all = joined(all, of_warp[other][lane()]);

  const float others = all.x, highest = all.y, shift = softmax.shifts[row];
  if (!softmax.is_second_try && highest - shift > call.most_exponent) {
    softmax.shifts[row] = highest;
    *softmax.has_new_shifts = 1;
    return;
  }
  const float exponent = softmax.target_logits[row] - shift;
  const float sum = others + expf(exponent);
  call.losses[row] = exponent == 0 ? log1pf(others) : logf(sum) - exponent;
  call.factors[row] = call.scale / sum;
  if (call.gradient != nullptr)
    call.gradient[row * call.gradient_stride + softmax.targets[row]] =
        bf16_pair(-others, 0) & 0xffff;
}

}  // namespace

cudaError_t launch(Ending ending, const ProductList<1>& list, int pairs, cudaStream_t stream) {
  switch (ending) {
    case Ending::bf16: return launch_product<ToBf16<false>>(list, pairs, stream);
    case Ending::bf16_of_turned: return launch_product<ToBf16<true>>(list, pairs, stream);
    case Ending::fp32: return launch_product<ToFp32<false>>(list, pairs, stream);
    case Ending::fp32_of_turned: return launch_product<ToFp32<true>>(list, pairs, stream);
    case Ending::gated: return launch_product<ToGated>(list, pairs, stream);
    case Ending::gate_gradients:
      return list.calls[0].factors[0].steps <= 16
                 ? launch_product<ToGateGradients<true>>(list, pairs, stream)
                 : launch_product<ToGateGradients<false>>(list, pairs, stream);
    case Ending::integer_sums: return launch_product<ToIntegerSums>(list, pairs, stream);
    case Ending::exponentials: return launch_product<ToExponentials>(list, pairs, stream);
  }
  return cudaErrorInvalidValue;
}

cudaError_t launch(Ending ending, const ProductList<most_in_a_list>& list, int pairs,
                   cudaStream_t stream) {
  switch (ending) {
    case Ending::bf16: return launch_product<ToBf16<false>>(list, pairs, stream);
    case Ending::bf16_of_turned: return launch_product<ToBf16<true>>(list, pairs, stream);
    case Ending::integer_sums: return launch_product<ToIntegerSums>(list, pairs, stream);
    default: return cudaErrorInvalidValue;
  }
}

cudaError_t find_target_logits(const LossCall& call, cudaStream_t stream) {
  target_logits<<<(call.rows + block_warps - 1) / block_warps, 32 * block_warps, 0, stream>>>(call);
  return cudaGetLastError();
}

cudaError_t finish_losses(const LossCall& call, cudaStream_t stream) {
  losses<<<(call.rows + 31) / 32, 32 * block_warps, 0, stream>>>(call);
  return cudaGetLastError();
}

}  // namespace lockstep::hopper
