#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/data/data_order.hpp"
#include "io/data/example_source.hpp"

namespace lockstep {

struct Packing;

/// Examples from one or more sources, and the rows that they form: one each, unless packed.
class Dataset {
 public:
  explicit Dataset(std::vector<std::shared_ptr<const ExampleSource>> sources);

  // These three shape the data, in this order.
  /// Gives each label its place among `names`, and refuses one that has none.
  void set_labels(const std::vector<std::string>& names);
  /// Moves `count` examples, chosen by the seed, into another dataset. Both keep their order.
  Dataset hold_out(Index count, std::uint64_t seed);
  void pack(Index capacity);
  /// In micro-batches, `token` then follows as a target each example that has a prompt, ends with
  /// an answer, and is shorter than `max_length`.
  void close_answers_with(Token token, Index max_length) { closing_ = {token, max_length}; }

  Index rows() const;
  Index examples() const { return examples_; }
  /// Of the examples.
  const DatasetCounts& counts() const { return counts_; }
  std::uint64_t fingerprint() const { return fingerprint_ + (lists_order() ? 0 : 1); }
  /// The memory that it takes, with that of its order.
  Index bytes() const;
  std::vector<SeenLabel> seen_labels() const;
  std::vector<std::string> notes() const;
  std::vector<WatchedFile> token_files() const;
  /// For held-out examples, their numbers in the files; otherwise none.
  std::span<const Index> held_out() const;

  /// Throws an input error for an id in a token file that the model cannot take.
  Example example(Index number) const;
  Token label_of(Index number) const { return example(number).label; }
  /// Such as its file and line.
  std::string origin(Index number) const;
  std::vector<Index> examples_of(Index row) const;
  Index examples_in(std::span<const Index> rows) const;

  DataOrder order(Index global_batch, bool shuffle, std::uint64_t seed) const {
    return {rows(), global_batch, shuffle, seed, lists_order()};
  }

  /// Cuts `rows` into consecutive groups of `group_size`. Examples with no target are then left
  /// out, since they add nothing, and so are groups that this empties. Throws as `example` does,
  /// and if a token file that they come from has changed since it was opened.
  std::vector<MicroBatch> micro_batches(std::span<const Index> rows, Index group_size) const;

  /// A bound on every micro-batch of up to `group_size` rows.
  BatchSize largest_batch(Index group_size) const;

 private:
  struct Part {
    std::shared_ptr<const ExampleSource> source;
    Index first;
    std::vector<Token> classes = {};  ///< By the source's own number of a label.
  };

  std::pair<const Part*, Index> locate(Index number) const;
  void require_unchanged_files(std::span<const Index> rows) const;
  bool lists_order() const;
  void find_first_without_target();

  std::vector<Part> parts_;
  Index examples_ = 0;
  DatasetCounts counts_;
  std::uint64_t fingerprint_ = 0;
  std::shared_ptr<const std::vector<Index>> held_;  ///< Sorted.
  bool is_held_part_ = false;
  std::shared_ptr<const Packing> packing_;
  std::optional<std::pair<Token, Index>> closing_;
};

}  // namespace lockstep
