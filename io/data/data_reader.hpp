#pragma once

#include <functional>
#include <limits>
#include <vector>

#include "io/data/dataset.hpp"
#include "io/data/record_encoder.hpp"

namespace lockstep {

/// Reads data files of every format: text is tokenised on threads, and token files are mapped.
class DataReader {
 public:
  /// `between_chunks` may throw to end the reading.
  DataReader(
      Path model_folder, ExampleRules rules, RecordFormat format, int threads = 1,
      std::function<void()> between_chunks = [] {});

  /// Reading text stops soon after `enough` examples.
  Dataset read(const std::vector<Path>& files,
               Index enough = std::numeric_limits<Index>::max()) const;
  /// One for each example, or for those whose numbers are `wanted`, which is sorted.
  std::vector<Prompt> read_prompts(const std::vector<Path>& files,
                                   std::span<const Index> wanted = {}) const;

  const RecordEncoder& encoder() const { return encoder_; }

 private:
  std::shared_ptr<ExampleSource> map(const Path& file) const;
  std::shared_ptr<ExampleSource> tokenise(std::vector<Path> files, Index enough) const;

  RecordEncoder encoder_;
  int threads_;
  std::function<void()> between_chunks_;
};

}  // namespace lockstep
