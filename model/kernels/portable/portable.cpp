#include "model/kernels/portable/portable.hpp"

namespace lockstep {

const Kernels& portable_kernels() {
  static const Kernels table = [] {
    Kernels kernels{};
    kernels.prepare = [](const ExecSpace& /*space*/) {};
    portable::install_linear(kernels);
    portable::install_fused_products(kernels);
    portable::install_elementwise(kernels);
    portable::install_rowwise(kernels);
    portable::install_attention(kernels);
    portable::install_routing(kernels);
    portable::install_recurrence(kernels);
    portable::install_optimizer(kernels);
    return kernels;
  }();
  return table;
}

}  // namespace lockstep
