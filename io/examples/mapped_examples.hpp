#pragma once

#include "io/examples/example_source.hpp"
#include "io/examples/mapped_array.hpp"
#include "model/core/errors.hpp"

namespace lockstep {

/// Examples that stay in their file, so that their ids are checked as they are read.
class MappedExamples : public ExampleSource {
 public:
  MappedExamples(MappedFile file, ExampleRules rules)
      : file_(std::move(file)), rules_(std::move(rules)) {
    files.push_back({file_.path()});
    token_files.push_back(file_.watched());
  }

  Example example(Index number) const override {
    Example kept = read_whole(number);
    in_context(origin(number), [&] { rules_.check(kept); });
    rules_.cut(kept);
    return kept;
  }
  ExampleFacts facts(Index number) const override {
    Example kept = read_whole(number);
    return rules_.cut(kept);
  }
  Index bytes() const override { return 0; }
  bool is_mapped() const override { return true; }

  /// Finds a wrong type or tokenizer before the first step, and all faults of a small file.
  void check_samples() const {
    const Index count = file_.size() <= small_file ? size() : std::min<Index>(size(), 16);
    for (Index sample = 0; sample < count; ++sample) example(sample * size() / count);
    for (const WatchedFile& each : token_files) each.require_unchanged();
  }

 protected:
  /// Before it is cut.
  virtual Example whole(Index number) const = 0;

  /// Reads every example, for files whose counts cannot be known otherwise.
  void scan() {
    summary.counts = {};
    summary.fingerprint = 0;
    for (Index number = 0; number < size(); ++number) {
      Example kept = read_whole(number);
      summary.add(kept, rules_, false, origin(number));
    }
  }

  /// The first release scanned a file of any size.
  bool is_counted_whole() const {
    return file_.size() <= small_file || rules_.follows_first_release;
  }
  /// In place of `scan`, from a few examples. `companion` is the file's mask or index, and no
  /// example is longer than `longest_row`.
  void estimate(const MappedFile& companion, Index longest_row);

  const MappedFile& file() const { return file_; }
  const ExampleRules& rules() const { return rules_; }

 private:
  static constexpr Index small_file = Index{1} << 20;

  Example read_whole(Index number) const {
    return in_context(origin(number), [&] { return whole(number); });
  }

  MappedFile file_;
  ExampleRules rules_;
};

}  // namespace lockstep
