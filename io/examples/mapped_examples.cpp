#include "io/examples/mapped_examples.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep {

void MappedExamples::estimate(const MappedFile& companion, Index longest_row) {
  constexpr Index samples = 128;
  if (size() <= samples) return scan();
  file_.expect_random_reads();
  companion.expect_random_reads();
  for (Index sample = 0; sample < samples; ++sample) {
    // One from each stretch, at no fixed place in it, since data may repeat with a period.
    const Index begin = sample * size() / samples;
    const Index stretch = (sample + 1) * size() / samples - begin;
    const Index number = begin + static_cast<Index>(hash_with(sample, "sample") % stretch);
    Example kept = read_whole(number);
    summary.add(kept, rules_, false, origin(number));
  }
  DatasetCounts& counts = summary.counts;
  for (Index* count : {&counts.tokens, &counts.targets, &counts.cut_rows, &counts.cut_prompts,
                       &counts.rows_without_target}) {
    *count = std::llround(static_cast<double>(*count) / samples * static_cast<double>(size()));
  }
  // Data with no target is refused, and samples cannot prove that.
  for (Index number = 0; counts.targets == 0 && number < size(); ++number) {
    counts.targets = facts(number).targets;
  }
  counts.longest_row = longest_row;
  counts.is_estimated = true;
  summary.fingerprint = file_.fingerprint(companion.fingerprint(summary.fingerprint));
}

}  // namespace lockstep
