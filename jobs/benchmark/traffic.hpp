#pragma once

// What a GPU would move through its memory in a training step. A micro-batch goes through a model's
// own units, with kernels that only count.

#include <array>

#include "model/model.hpp"

namespace lockstep {

/// Of one kind of pass, for each token.
struct PassTraffic {
  const char* name;
  double bytes = 0;
  /// If products and attention come from libraries and the residual stream is fp32: each pass reads
  /// and writes once, in 16 bits where it may, and repeats nothing.
  double least_bytes = 0;
  double seconds = 0;
};

struct GpuTraffic {
  enum Kind {
    products,
    attention,
    activations,
    norms,
    rotation,
    biases,
    copies,
    loss,
    sums,
    kinds
  };

  /// Sustained by an H100, as assumed and not measured.
  static constexpr double bytes_a_second = 2.7e12;
  static constexpr double product_flops = 650e12;
  static constexpr double attention_flops = 250e12;
  static constexpr double seconds_a_call = 2e-6;

  std::array<PassTraffic, kinds> passes{{{"Products"},
                                         {"Attention"},
                                         {"Activations"},
                                         {"Norms"},
                                         {"Rotation"},
                                         {"Biases"},
                                         {"Copies"},
                                         {"Loss"},
                                         {"Integer sums"}}};

  /// Of the passes from `first` on.
  PassTraffic total(const char* name, Kind first) const;
};

struct TrafficLayout {
  BatchSize size{16, Index{16} * 1024, 1024};
  Index terms_together = 1;  ///< The micro-batches whose terms become integers in one pass.
  bool recomputes = false;
};

/// In bf16, with no dropout. The space must be a CPU's.
GpuTraffic count_traffic(const ExecSpace& space, const Model& model, const TrafficLayout& layout);

}  // namespace lockstep
