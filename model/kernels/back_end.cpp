#include "model/kernels/back_end.hpp"

#include "model/kernels/gpu/attention_workspace.hpp"
#include "model/kernels/gpu/workspace.hpp"

namespace lockstep {
namespace {

constexpr KernelNeeds cpu_needs{
    .tile_targets = KernelNeeds::fewest_tile_targets,
    .sums_tiles = false,
    .logit_alignment = 1,
    .joins_products = false,
    .stages_weight_terms = false,
    .fuses_products = false,
    .narrows_products = false,
    .saves_norms = false,
    .keeps_rows_apart = true,
    // The backward pass has a task for each head of a row.
    .head_tokens_in_a_call = Index{1} << 22,
    .norm_scratch_floats = [](Index rows, Index /*columns*/) { return 2 * rows; },
    .row_sum_scratch_floats = [](Index /*rows*/, Index /*columns*/) { return Index{0}; },
    .carve_attention_scratch =
        [](Carver& memory, Index tokens, const AttentionShape& shape) {
          return memory.matrix(DType::fp32, 2 * tokens, shape.query_width());
        },
    .attention_workspace_bytes = [](DType /*dtype*/, BatchSize /*size*/,
                                    const AttentionShape& /*shape*/,
                                    const AttentionMask& /*mask*/) { return Index{0}; },
    .compiled_row_lengths = [](Index /*longest_row*/) { return std::vector<Index>{}; }};

constexpr KernelNeeds gpu_needs{
    // It takes more rows to hide a pass over the weights.
    .tile_targets = 4096,
    // Turning each tile's gradient into integers would cost as much as computing it.
    .sums_tiles = true,
    // Tensor cores need rows that start on 16 bytes.
    .logit_alignment = 8,
    .joins_products = true,
    // cuBLAS cannot write integers.
    .stages_weight_terms = true,
    .fuses_products = false,
    // A GPU waits for its memory between products, so these two spare it bytes.
    .narrows_products = true,
    .saves_norms = true,
    .keeps_rows_apart = false,
    .head_tokens_in_a_call = Index{1} << 20,
    .norm_scratch_floats = gpu::norm_scratch_floats,
    .row_sum_scratch_floats = gpu::row_sum_scratch_floats,
    .carve_attention_scratch =
        [](Carver& memory, Index tokens, const AttentionShape& shape) {
          return memory.matrix(DType::fp32, tokens, shape.heads);
        },
    .attention_workspace_bytes =
        [](DType dtype, BatchSize size, const AttentionShape& shape, const AttentionMask& mask) {
          return gpu::attention_workspace_bytes(dtype, size, shape.heads, shape.key_heads,
                                                shape.head_size, mask.is_causal);
        },
    .compiled_row_lengths = gpu::compiled_row_lengths};

constexpr KernelNeeds hopper_needs = [] {
  KernelNeeds needs = gpu_needs;
  needs.fuses_products = true;
  return needs;
}();

}  // namespace

const KernelNeeds& needs_of(BackEnd back_end) {
  if (back_end == BackEnd::cpu) return cpu_needs;
  return back_end == BackEnd::hopper ? hopper_needs : gpu_needs;
}

}  // namespace lockstep
