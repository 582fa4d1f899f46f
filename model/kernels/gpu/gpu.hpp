#pragma once

#include "model/kernels/kernels.hpp"

// Kokkos kernels shaped for GPUs. They have run on CPUs only.
namespace lockstep::gpu {

/// Each fills in the kernels that its file defines.
void install_elementwise(Kernels& kernels);
void install_activations(Kernels& kernels);
void install_norm(Kernels& kernels);
void install_loss(Kernels& kernels);
void install_cached_attention(Kernels& kernels);
void install_optimizer(Kernels& kernels);
void install_terms(Kernels& kernels);

/// For any type and head size, without tensor cores.
void tiled_attention(const ExecSpace& space, const Attention& attention);
void tiled_attention_backward(const ExecSpace& space, const Attention& attention,
                              const AttentionGradients& gradients);

/// Through the library of dense_attention.hpp, or tiled where that refuses.
void attention(const ExecSpace& space, const Attention& attention);
void attention_backward(const ExecSpace& space, const Attention& attention,
                        const AttentionGradients& gradients);

}  // namespace lockstep::gpu
