#include "model/units/block.hpp"

#include <algorithm>

namespace lockstep {
namespace {

struct BlockMemory {
  /// The stream before each branch, and after the last if the backward pass needs that. The first
  /// is the input's place.
  std::vector<Matrix> streams{Matrix{}};
  std::vector<Carver> saved;  ///< By branch.
  Index repeatable_bytes = 0;
  Matrix dy, given;
  Matrix router_input, d_router_input;

  BlockMemory(Carver& of_saved, Carver& scratch, const BlockParts& parts, Arithmetic arithmetic,
              BatchSize size, std::optional<Carver> repeated = {}) {
    const Index hidden = parts.branches.front().norm.columns;
    const std::size_t kept =
        parts.is_parallel ? 1 : parts.branches.size() + (parts.branching ? 1 : 0);
    while (streams.size() < kept)
      streams.push_back(of_saved.matrix(DType::fp32, size.tokens, hidden));
    for (const Residual& branch : parts.branches) {
      const Index bytes = branch.memory_need(size, arithmetic).saved;
      const bool is_cheap = branch.sublayer->is_cheap_to_repeat();
      if (is_cheap) repeatable_bytes += bytes;
      saved.push_back((is_cheap && repeated ? *repeated : of_saved).region(bytes));
    }
    dy = carve_rounded(scratch, arithmetic.dtype, size.tokens, hidden);
    if (parts.is_parallel) given = scratch.matrix(DType::fp32, size.tokens, hidden);
    if (!parts.branching) return;
    router_input = scratch.matrix(arithmetic.dtype, size.tokens, hidden);
    d_router_input = scratch.matrix(DType::fp32, size.tokens, hidden);
  }

  BlockMemory(Pass& pass, const BlockParts& parts, const Matrix& input)
      : BlockMemory(pass.saved, pass.scratch, parts, pass.arithmetic(), pass.batch.size,
                    pass.repeated) {
    streams.front() = plane(pass, input, 0);
    pass.branch = plane(pass, input, 1);
  }

  /// Empty if the stream has no such plane.
  static Matrix plane(const Pass& pass, const Matrix& stream, Index number) {
    const Index tokens = pass.batch.size.tokens;
    return stream.rows > number * tokens ? stream.row_range(number * tokens, tokens) : Matrix{};
  }

  Pass pass_of(Pass pass, std::size_t branch) const {
    pass.saved = saved[branch];
    if (branch > 0) pass.half = nullptr;
    return pass;
  }
};

/// It is its own backward pass.
void scale_stream(const Pass& pass, TensorId factor, const Matrix& stream) {
  if (factor < 0) return;
  const Matrix one = pass.weight(factor);
  pass.kernels.gate(pass.space,
                    {{Activation::identity}, {one.data, one.dtype, stream.rows, 1, 0}, stream},
                    stream);
}

void write_router_input(const Pass& pass, const Branching& branching, const BlockMemory& memory) {
  branching.router_norm.forward(pass, memory.streams.back(), memory.router_input);
  DropoutSite{}.apply(pass, branching.router_factor, memory.router_input);
}

void branch_off(const Pass& pass, const Branching& branching, const BlockMemory& memory,
                const Matrix& output) {
  const Matrix& stream = memory.streams.back();
  pass.kernels.convert(pass.space, stream, BlockMemory::plane(pass, output, 0));
  fill_zeros(pass.space, BlockMemory::plane(pass, output, 1).floats(),
             stream.rows * stream.columns);
  branching.expert_norm.forward(pass, stream, pass.routing->input);
  write_router_input(pass, branching, memory);
  branching.router.forward(pass, memory.router_input);
}

void branch_off_backward(const Pass& pass, const Branching& branching, const BlockMemory& memory,
                         const Matrix& gradient) {
  write_router_input(pass, branching, memory);
  branching.router.backward(pass, memory.router_input, memory.d_router_input);
  DropoutSite{}.apply(pass, branching.router_factor, memory.d_router_input);
  branching.router_norm.backward(pass, memory.streams.back(), memory.d_router_input, gradient);
  branching.expert_norm.backward(pass, memory.streams.back(), pass.routing->d_input, gradient);
}

}  // namespace

MemoryNeed TransformerBlock::memory_need(BatchSize size, Arithmetic arithmetic) const {
  Carver saved;
  Carver scratch;
  const BlockMemory counted(saved, scratch, parts_, arithmetic, size);
  MemoryNeed most;
  for (const Residual& branch : parts_.branches) most.widen(branch.memory_need(size, arithmetic));
  if (parts_.branching)
    most.widen({.scratch = parts_.branching->router.scratch_bytes(arithmetic, size.tokens)});
  return {saved.used(), scratch.used() + most.scratch, counted.repeatable_bytes, most.carried};
}

void TransformerBlock::forward(Pass pass, const Matrix& input, const Matrix& output) const {
  const BlockMemory memory(pass, parts_, input);
  const std::vector<Matrix>& streams = memory.streams;
  Matrix base = streams.front();
  if (!includes(pass, ChunkHalf::after_mixing))
    return parts_.branches.front().forward(memory.pass_of(pass, 0), base, base, {});
  for (std::size_t i = 0; i < parts_.branches.size(); ++i) {
    const Matrix& sum = i + 1 < streams.size() ? streams[i + 1] : output;
    parts_.branches[i].forward(memory.pass_of(pass, i), streams[parts_.is_parallel ? 0 : i], base,
                               sum);
    base = sum;
  }
  if (output.empty()) return;
  scale_stream(pass, parts_.output_factor, output);
  if (parts_.branching) branch_off(pass, *parts_.branching, memory, output);
}

void TransformerBlock::backward(Pass pass, const Matrix& input, const Matrix& gradient) const {
  const BlockMemory memory(pass, parts_, input);
  const Matrix own = BlockMemory::plane(pass, gradient, 0);
  if (!includes(pass, ChunkHalf::after_mixing)) {
    return parts_.branches.front().backward(memory.pass_of(pass, 0), memory.streams.front(), {},
                                            own, {});
  }
  pass.branch_gradient = BlockMemory::plane(pass, gradient, 1);
  if (parts_.branching) branch_off_backward(pass, *parts_.branching, memory, own);
  scale_stream(pass, parts_.output_factor, own);
  if (parts_.is_parallel) pass.kernels.convert(pass.space, own, memory.given);

  RoundedGradient copy{memory.dy};
  for (std::size_t i = parts_.branches.size(); i-- > 0;) {
    const Residual& branch = parts_.branches[i];
    copy.is_given = copy.is_wanted;
    copy.is_wanted =
        i > 0 && !copy.room.empty() && !parts_.is_parallel && branch.place == NormPlace::before &&
        parts_.branches[i - 1].place == NormPlace::before && !parts_.branches[i - 1].scales(pass);
    const Matrix& stream = memory.streams[parts_.is_parallel ? 0 : i];
    if (pass.repeated && branch.sublayer->is_cheap_to_repeat())
      branch.forward(memory.pass_of(pass, i), stream, stream, {});
    branch.backward(memory.pass_of(pass, i), stream, parts_.is_parallel ? memory.given : own, own,
                    copy);
  }
}

}  // namespace lockstep
