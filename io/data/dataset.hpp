#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/data/batch_cut.hpp"
#include "io/data/data_order.hpp"
#include "io/examples/example_source.hpp"

namespace lockstep {

struct Packing;

/// Examples from one or more sources, and the rows that they form: one each, unless packed.
/// A pair is one example and one row here, and two rows of a micro-batch.
class Dataset {
 public:
  /// Consecutive examples that share no row with others: all of them, a source of a mixture, or a
  /// file that is evaluated.
  struct Section {
    Path path;
    Index first_example = 0;
    Index examples = 0;
    Index first_row = 0;
    Index rows = 0;
    std::optional<DatasetCounts> counts = {};     ///< Known for a source of a mixture.
    std::shared_ptr<const Packing> packing = {};  ///< It counts from `first_example`.
  };

  /// The examples that come from one file.
  struct FileRange {
    Path path;
    Index first;
    Index end;
    bool is_mapped;
  };

  explicit Dataset(std::vector<std::shared_ptr<const ExampleSource>> sources);
  /// Of datasets as they were read, with a name and a weight for each. See `Mixture`.
  static Dataset mixed(const std::vector<Dataset>& sources, const std::vector<Path>& names,
                       std::span<const Index> weights);

  // These four shape the data, in this order.
  /// Gives each label its place among `names`, and refuses one that has none. See `class_of`.
  /// If it `allows_none`, -1 means no label unless it names a class.
  void set_labels(const std::vector<std::string>& names,
                  const std::vector<std::string>& declared = {}, bool allows_none = false);
  /// Moves the examples with these sorted `numbers` into another dataset, which is no mixture but
  /// has the same sections. The `choice` stands for the numbers in both fingerprints.
  Dataset take_out(std::vector<Index> numbers, const std::string& choice);
  /// Makes a section of each file, unless it has several sections already.
  void divide_by_file();
  void pack(Index capacity);
  /// In micro-batches, `token` then follows as a target each example that has a prompt, ends with
  /// an answer, and is shorter than `max_length`.
  void close_answers_with(Token token, Index max_length) { closing_ = {token, max_length}; }

  Index rows() const { return sections_.back().first_row + sections_.back().rows; }
  Index examples() const { return examples_; }
  /// Of the examples.
  const DatasetCounts& counts() const { return counts_; }
  std::uint64_t fingerprint() const { return fingerprint_ + (lists_order() ? 0 : 1); }
  /// The memory that it takes, with that of its order.
  Index bytes() const;
  Feedback feedback() const { return feedback_.kind; }
  const SeenFeedback& seen_feedback() const { return feedback_; }
  std::vector<SeenLabel> seen_labels() const;
  std::vector<std::string> notes() const;
  std::vector<WatchedFile> token_files() const;
  /// Those of its token files, with any that are held out of them.
  Index mapped_tokens() const;
  /// Those that have examples here, in order.
  std::vector<FileRange> files() const;
  const std::vector<Section>& sections() const { return sections_; }
  /// Null unless its sections are drawn by weight.
  const Mixture* mixture() const { return mixture_.get(); }
  /// For held-out examples, the numbers of their records in the files; otherwise none.
  std::vector<Index> held_out_records() const;
  bool is_held_out() const { return is_held_part_; }

  /// Throws an input error for an id in a token file that the model cannot take. Of a pair,
  /// this is the chosen row.
  Example example(Index number) const;
  /// That example, and after it the rejected row of a pair.
  std::vector<Example> sequences(Index number) const;
  /// None unless the task is dpo, reward or grpo.
  std::optional<Remarks> remarks(Index number) const;
  /// For grpo: a JSON object with the "prompt" as the data has it, the other fields as "record",
  /// and any answer that it gives as "reference".
  std::string record(Index example) const { return remarks(example).value_or(Remarks{}).record; }
  /// Whether it has no targets because its answers are sampled.
  bool is_prompt(Index number) const;
  Token label_of(Index number) const { return example(number).label; }
  ExampleFacts facts(Index number) const;
  /// Such as its file and line.
  std::string origin(Index number) const;
  bool continues_text(Index number) const;
  /// Of all files, with those that gave no example.
  Index records() const { return parts_.back().first_record + parts_.back().source->records(); }
  /// Among the records of all files.
  Index record_of(Index number) const;
  std::size_t section_of(Index row) const;
  std::vector<Index> examples_of(Index row) const;
  Index examples_in(std::span<const Index> rows) const;
  /// With the closing tokens that its examples may get.
  Index tokens_of(Index row) const;

  DataOrder order(Index global_batch, bool shuffle, std::uint64_t seed) const;

  /// Cuts `rows` into consecutive groups within the `limit`. Examples with no target are then left
  /// out unless they are prompts, and so are groups that this empties. A row to classify that has
  /// no label gets the first. Throws as `example` does, and if a token file that they come from has
  /// changed since it was opened.
  std::vector<MicroBatch> micro_batches(std::span<const Index> rows, BatchLimit limit) const;
  /// The number of rows in each of those groups.
  std::vector<Index> cut(std::span<const Index> rows, BatchLimit limit) const;
  /// The most rows from `first` on that make one group, and lie in one section.
  std::vector<Index> group_from(Index first, BatchLimit limit) const;
  /// The rows of a whole group, unless that follows from their lengths.
  std::optional<Index> group_size(BatchLimit limit) const;

  /// A bound on every micro-batch within the `limit`.
  BatchSize largest_batch(BatchLimit limit) const;

 private:
  struct Part {
    std::shared_ptr<const ExampleSource> source;
    Index first;
    Index first_record;
    std::vector<Token> classes = {};  ///< By the source's own number of a label.
  };

  std::pair<const Part*, Index> locate(Index number) const;
  /// Of the examples that the files have before this one, those that are in this dataset.
  Index own_examples_before(Index number) const;
  void add_section(Section section);
  void require_unchanged_files(std::span<const Index> rows) const;
  bool lists_order() const;
  void find_first_without_target();

  /// In training, where a mixture draws rows by weight.
  double mean_row_tokens() const;
  BatchSize largest_row() const;
  void add_rows_of(Index number, MicroBatch& batch) const;

  std::vector<Part> parts_;
  Index examples_ = 0;
  DatasetCounts counts_;
  SeenFeedback feedback_;
  std::uint64_t fingerprint_ = 0;
  std::shared_ptr<const std::vector<Index>> held_;  ///< Sorted.
  bool is_held_part_ = false;
  std::vector<Section> sections_;
  std::shared_ptr<const Mixture> mixture_;
  std::optional<std::pair<Token, Index>> closing_;
};

}  // namespace lockstep
