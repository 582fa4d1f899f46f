#pragma once

#include "model/sampling.hpp"
#include "parallel/engine/workload.hpp"

namespace lockstep {

struct GenerationSettings {
  Sampling sampling = {};
  Index most_new_tokens = 128;
  Index batch = 8;       ///< Answers that go through the model together.
  Index max_length = 0;  ///< Of a prompt together with what follows it.
  std::uint64_t seed = 0;
  std::vector<Token> end_tokens = {};
  double teacher_mix = 0;  ///< The chance that the teacher draws a token.
  /// Where a row's bits follow the shape of a product, every pass has a row for each place, and
  /// the answers that share places do not follow the number of ranks.
  bool has_fixed_passes = !needs_of(native_back_end()).keeps_rows_apart;

  /// With fixed passes, so many consecutive answers share one rank's places.
  Index pool() const { return 2 * batch; }

  /// Makes room in an engine for generating.
  void widen(Workload& work) const { widen(work, batch); }
  /// Likewise for steps that sample. The prompt of a group has a place of its own.
  void widen_for_sampling(Workload& work) const {
    widen(work, batch + 1);
    work.samples = true;
  }

 private:
  void widen(Workload& work, Index places) const {
    for (BatchSize* largest : {&work.largest, &work.largest_generated}) {
      *largest = {std::max(largest->rows, batch), std::max({largest->tokens, batch, max_length}),
                  std::max(largest->longest_row, max_length)};
    }
    work.cache_tokens = std::max(work.cache_tokens, places * max_length);
    work.cache_sequences = std::max(work.cache_sequences, places);
  }
};

}  // namespace lockstep
