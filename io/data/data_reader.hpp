#pragma once

#include <functional>
#include <limits>
#include <vector>

#include "io/data/dataset.hpp"
#include "io/examples/reading_ranks.hpp"
#include "io/examples/record_encoder.hpp"

namespace lockstep {

/// Reads data files of every format: text is tokenised on ranks and threads, and token files are
/// mapped. All `ranks` must read the same files in the same order.
class DataReader {
 public:
  /// `between_chunks` may throw to end the reading.
  DataReader(
      Path model_folder, ExampleRules rules, RecordFormat format, int threads = 1,
      std::function<void()> between_chunks = [] {},
      const ReadingRanks& ranks = ReadingRanks::alone());

  /// Reading text stops soon after `enough` examples.
  Dataset read(const std::vector<Path>& files,
               Index enough = std::numeric_limits<Index>::max()) const;
  /// One for each record, or for those whose numbers are `wanted`, which is sorted.
  std::vector<Prompt> read_prompts(const std::vector<Path>& files,
                                   std::span<const Index> wanted = {}) const;
  /// Gives each record of files that hold no tokens to `take` on the first rank, and returns notes
  /// there. `wants_more` gets the share of the files that has been read.
  std::vector<std::string> encode(std::vector<Path> files,
                                  const std::function<void(EncodedRecord, const RawRecord&)>& take,
                                  const std::function<bool(double)>& wants_more) const;

  const RecordEncoder& encoder() const { return encoder_; }
  const ReadingRanks& ranks() const { return *ranks_; }
  /// On any rank.
  bool has_used_template() const { return has_used_template_ || encoder_.has_used_template(); }

 private:
  std::shared_ptr<ExampleSource> map(const Path& file) const;
  std::shared_ptr<ExampleSource> tokenise(std::vector<Path> files, Index enough) const;

  RecordEncoder encoder_;
  int threads_;
  std::function<void()> between_chunks_;
  const ReadingRanks* ranks_;
  mutable bool has_used_template_ = false;
};

}  // namespace lockstep
