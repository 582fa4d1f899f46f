#pragma once

#include "io/data/dataset.hpp"
#include "io/examples/reading_ranks.hpp"

namespace lockstep {

/// Finding equal examples reads them all, so token files are searched only if they have at most so
/// many tokens together.
inline constexpr Index most_searched_tokens = Index{1} << 26;

/// Whether the search for equal examples covers all of the data.
bool is_searched_whole(const Dataset& data);

/// Moves about this fraction of each source's examples, chosen by the seed, into another dataset.
/// The examples of one record go together, and so do those with equal tokens, unless it
/// `follows_first_release`. Collective.
Dataset hold_out(Dataset& data, double fraction, std::uint64_t seed,
                 bool follows_first_release = false,
                 const ReadingRanks& ranks = ReadingRanks::alone());

/// The examples to evaluate on that have the same tokens as one to train on.
struct Overlap {
  Index examples = 0;
  Index first = 0;
  Index first_in_training = 0;  ///< What `first` equals.

  static Overlap of(const Dataset& eval, const Dataset& train);
};

}  // namespace lockstep
