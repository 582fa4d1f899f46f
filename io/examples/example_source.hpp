#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "io/examples/example_rules.hpp"
#include "io/examples/watched_file.hpp"

namespace lockstep {

struct DatasetCounts {
  Index tokens = 0;
  Index targets = 0;
  Index longest_row = 0;
  Index cut_rows = 0;
  Index cut_prompts = 0;
  Index rows_without_target = 0;
  std::string first_without_target;            ///< Its file and line.
  Index further_rows = 0;                      ///< Those in which a long text goes on.
  std::map<std::string, Index> left_out = {};  ///< Records that gave no example, by the reason.
  bool is_estimated = false;  ///< From samples. `longest_row` is then an upper bound.
  Index prompts = 0;          ///< Rows whose answers are sampled. They need no target.
  /// By the reason in `left_out`, a file and line. Only the tasks after fine-tuning keep them.
  std::map<std::string, std::string> first_left_out = {};

  /// With a `weight` of -1 it takes an example out, but `longest_row` stays.
  void add(const ExampleFacts& facts, Index weight = 1);
  void add(const DatasetCounts& more);
};

/// A label as the data spells it, and where it first appears.
struct SeenLabel {
  std::string name;
  std::string origin;
};

/// What a record of a task after fine-tuning gives beside its tokens.
struct Remarks {
  float value = 0;               ///< See `Feedback`.
  std::uint64_t prompt_key = 0;  ///< Equal for records that have the same prompt.
  std::string record = {};       ///< See `Dataset::record`.
};

/// A kind of feedback, and the file and line of a record that gives it.
struct SeenFeedback {
  Feedback kind = Feedback::none;
  std::string origin = {};

  /// Takes on the first kind that it meets, and refuses another.
  void add(const SeenFeedback& other);
};

/// What is known of some examples without reading them again.
struct SourceSummary {
  DatasetCounts counts;
  std::uint64_t fingerprint = 0;
  std::vector<SeenLabel> labels;   ///< What their `Example::label` counts in.
  std::vector<std::string> notes;  ///< What users should know about how they were read.
  SeenFeedback feedback = {};

  /// Cuts the next example, and counts and hashes what is left.
  ExampleFacts add(Example& example, const ExampleRules& rules, bool was_cut,
                   const std::string& origin, bool continues_text = false);
};

/// A file's examples end where those of the next file start.
struct SourceFile {
  Path path;
  Index first_example = 0;
};

/// Numbered examples, cut as the rules say. Each row of a long text is an example.
class ExampleSource {
 public:
  ExampleSource() = default;
  ExampleSource(const ExampleSource&) = delete;
  ExampleSource& operator=(const ExampleSource&) = delete;
  virtual ~ExampleSource() = default;

  virtual Index size() const = 0;
  virtual Example example(Index number) const = 0;
  /// The other row of a pair, whose `example` is the chosen one.
  virtual std::optional<Example> rejected(Index /*number*/) const { return std::nullopt; }
  virtual std::optional<Remarks> remarks(Index /*number*/) const { return std::nullopt; }
  virtual ExampleFacts facts(Index number) const = 0;
  virtual Index length(Index number) const { return facts(number).length; }
  virtual std::string origin(Index number) const = 0;
  /// With those that are left out, so that their numbers are those of `DataReader::read_prompts`.
  virtual Index records() const { return size(); }
  /// The examples of one record are consecutive, and their records are in order.
  virtual Index record_of(Index number) const { return number; }
  /// This rank's share of the memory that it takes, apart from the page cache.
  virtual Index bytes() const = 0;
  virtual bool is_mapped() const = 0;

  SourceSummary summary;
  std::vector<SourceFile> files;
  std::vector<WatchedFile> token_files;  ///< Those that it maps, or has mapped.
};

std::uint64_t hash_with(std::uint64_t hash, std::string_view bytes);
std::uint64_t hash_of_tokens(std::span<const Token> tokens, std::uint64_t hash = 0);

}  // namespace lockstep
