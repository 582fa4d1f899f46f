#pragma once

#include "app/options/options.hpp"

namespace lockstep {

/// What a rank computes with. The layout follows it, and so do a recipe's default precision and
/// the threads that read data.
struct ProcessorOptions {
  bool is_gpu = false;
  int threads = 0;

  void declare(OptionList& list);
  /// By default it is the build's kind of device, and a thread for each of the `processors`.
  static ProcessorOptions read(const Options& options, int processors);
};

}  // namespace lockstep
