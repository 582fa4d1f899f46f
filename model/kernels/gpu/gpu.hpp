#pragma once

#include "model/kernels/kernels.hpp"

// Kokkos kernels shaped for GPUs.
namespace lockstep::gpu {

/// Each fills in the kernels that its file defines.
void install_elementwise(Kernels& kernels);
void install_activations(Kernels& kernels);
void install_norm(Kernels& kernels);
void install_loss(Kernels& kernels);
void install_cached_attention(Kernels& kernels);
void install_gates(Kernels& kernels);
void install_routing(Kernels& kernels);
void install_recurrence(Kernels& kernels);
void install_optimizer(Kernels& kernels);
void install_terms(Kernels& kernels);

void convolve(const ExecSpace& space, const Convolution& of, Matrix out);
void convolve_backward(const ExecSpace& space, const Convolution& of,
                       const ConvolutionGradients& d);

/// For any type and head size, without tensor cores.
void tiled_attention(const ExecSpace& space, const Attention& attention);
void tiled_attention_backward(const ExecSpace& space, const Attention& attention,
                              const AttentionGradients& gradients);

/// Consecutive rows of a micro-batch.
struct RowRange {
  Index first_row, rows;
  Index first_token, tokens;
};

/// For 16-bit types on sm_80 and later, with any mask, dropout and rows. It compiles nothing.
void flash_attention(const ExecSpace& space, const Attention& attention, const RowRange& range);
void flash_attention_backward(const ExecSpace& space, const Attention& attention,
                              const AttentionGradients& gradients, const RowRange& range);

/// If so, probabilities and their gradients are rounded to the type before they are multiplied.
bool attends_on_tensor_cores(DType dtype);
/// Wider heads would not fit the registers, and go to tiled attention.
inline constexpr Index widest_flash_head = 256;

/// As attention_calls.hpp decides, or tiled where there are no tensor cores for the type.
void attention(const ExecSpace& space, const Attention& attention);
void attention_backward(const ExecSpace& space, const Attention& attention,
                        const AttentionGradients& gradients);

}  // namespace lockstep::gpu
