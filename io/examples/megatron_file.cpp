#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <deque>

#include "io/examples/token_files.hpp"

namespace lockstep {
namespace {

IntegerType megatron_type(Index code) {
  for (const auto& [known, type] : {std::pair{1, IntegerType{1}},
                                    {2, {1, true}},
                                    {3, {2, true}},
                                    {4, {4, true}},
                                    {5, {8, true}},
                                    {8, {2}},
                                    {9, {4}}}) {
    if (code == known) return type;
  }
  throw InputError(
      fmt::format("expected the code of an integer type, 1 to 5, 8 or 9, found {}", code));
}

struct MegatronIndex {
  IntegerType type;
  MappedArray lengths;
  MappedArray offsets;
  MappedArray documents;  ///< The sequence at each boundary.

  explicit MegatronIndex(const MappedFile& file) {
    if (!file.bytes().starts_with(std::string_view("MMIDIDX\0\0", 9))) {
      throw InputError("expected Megatron's index, which starts with MMIDIDX");
    }
    if (const Index version = MappedArray(file, 9, 1, {8})[0]; version != 1) {
      throw InputError(fmt::format("expected Megatron's version 1, found {}", version));
    }
    type = megatron_type(MappedArray(file, 17, 1, {1})[0]);
    const MappedArray counts(file, 18, 2, {8});
    lengths = MappedArray(file, 34, counts[0], {4, true});
    offsets = MappedArray(file, 34 + 4 * counts[0], counts[0], {8, true});
    documents = MappedArray(file, 34 + 12 * counts[0], counts[1], {8, true});
  }

  /// Where a sequence starts and ends among the tokens of `file`.
  TokenSpan span_of(Index sequence, const MappedFile& file) const {
    const Index offset = offsets[sequence];
    const bool follows = sequence == 0 ? offset == 0
                                       : offset >= 0 && offset <= file.size() &&
                                             offset - Index{type.bytes} * lengths[sequence - 1] ==
                                                 offsets[sequence - 1];
    if (lengths[sequence] < 0 || !follows) {
      throw InputError(fmt::format("sequence {} does not follow the one before", sequence + 1));
    }
    const TokenSpan span{offset / type.bytes, offset / type.bytes + lengths[sequence]};
    if (span.end * type.bytes > file.size()) refuse_size("at least ", span.end, file);
    return span;
  }

  void require_to_cover(const MappedFile& file) const {
    const Index end = lengths.size() == 0 ? 0 : span_of(lengths.size() - 1, file).end;
    if (end * type.bytes != file.size()) refuse_size("", end, file);
  }

  [[noreturn]] void refuse_size(const char* bound, Index tokens, const MappedFile& file) const {
    throw InputError(fmt::format("it lists {}{} tokens of {}, but {} has {} bytes", bound, tokens,
                                 type.name(), file.path().string(), file.size()));
  }
};

/// Where MiniLLM's separator is, or else the span's end. Its releases have written -1 in the file's
/// type, and the type's largest value.
Index find_separator(const MappedArray& ids, TokenSpan span) {
  const auto [bytes, is_signed] = ids.type();
  const Index minus_one = is_signed ? -1 : bytes == 4 ? Index{UINT32_MAX} : UINT16_MAX;
  const Index largest = is_signed && bytes == 4 ? INT32_MAX : minus_one;
  Index at = span.begin;
  while (at < span.end && ids[at] != minus_one && ids[at] != largest) ++at;
  return at;
}

/// Tokens with Megatron's index.
class IndexedTokens : public MappedExamples {
 public:
  IndexedTokens(const MappedFile& tokens, const MappedFile& index_file, const ExampleRules& wanted,
                const char* format)
      : MappedExamples(tokens, wanted),
        index_file_(index_file),
        index_(index_file),
        ids_(tokens.bytes(), index_.type) {
    token_files.push_back(index_file.watched());
    summary.notes.push_back(fmt::format("{}: {} tokens of {} ({})", tokens.path().string(),
                                        ids_.size(), ids_.type().name(), format));
  }

  std::string origin(Index number) const override {
    return fmt::format("{} example {} (from token {})", file().path().string(), number + 1,
                       start(number));
  }

 protected:
  virtual Index start(Index number) const = 0;
  const MegatronIndex& index() const { return index_; }
  const MappedArray& ids() const { return ids_; }

 private:
  MappedFile index_file_;
  MegatronIndex index_;
  MappedArray ids_;
};

/// A document is cut into as many examples as it takes.
class MegatronFile final : public IndexedTokens {
 public:
  MegatronFile(const MappedFile& tokens, const MappedFile& index_file, const ExampleRules& wanted)
      : IndexedTokens(tokens, index_file, wanted, "Megatron") {
    in_context(index_file.path().string(), [&] { find_examples(); });
    tokens.expect_random_reads();
    summary.fingerprint =
        tokens.fingerprint(index_file.fingerprint(wanted.max_length)) + summary.counts.further_rows;
  }

  Index size() const override { return std::ssize(ends_) - 1; }
  ExampleFacts facts(Index number) const override {
    const Index tokens = ends_[number + 1] - start(number);
    return {.length = tokens, .targets = tokens - 1, .continues_text = overlaps_[number]};
  }
  Index bytes() const override { return std::ssize(ends_) * Index{sizeof(Index)} + size() / 8; }

 private:
  Index start(Index number) const override { return ends_[number] - (overlaps_[number] ? 1 : 0); }

  void find_examples() {
    const MappedArray& documents = index().documents;
    const Index sequences = index().lengths.size();
    const bool has_documents = documents.size() > 1 && documents[documents.size() - 1] == sequences;
    for (Index sequence = 0, boundary = 0; sequence < sequences; ++sequence) {
      const Index end = index().span_of(sequence, file()).end;
      while (has_documents && documents[boundary] <= sequence) ++boundary;
      if (!has_documents || documents[boundary] == sequence + 1 || sequence + 1 == sequences)
        end_document(end);
    }
    index().require_to_cover(file());
  }

  // Nothing predicts an example's first token, so it starts with the last of the one before.
  void end_document(Index end) {
    for (bool overlaps = false; ends_.back() < end;
         overlaps = !rules().follows_first_release && rules().max_length > 1) {
      overlaps_.push_back(overlaps);
      ends_.push_back(std::min(end, start(size()) + rules().max_length));
      const ExampleFacts last = facts(size() - 1);
      if (last.targets == 0 && summary.counts.rows_without_target == 0) {
        summary.counts.first_without_target = origin(size() - 1);
      }
      summary.counts.add(last);
    }
  }

  Example whole(Index number) const override {
    Example row{ids().tokens(start(number), ends_[number + 1]), {}};
    row.labels = row.ids;
    return row;
  }

  std::deque<Index> ends_{0};
  std::vector<bool> overlaps_;
};

/// A sequence is one example, with a separator between its prompt and its response.
class MiniLlmFile final : public IndexedTokens {
 public:
  MiniLlmFile(const MappedFile& tokens, const MappedFile& index_file, const ExampleRules& wanted)
      : IndexedTokens(tokens, index_file, wanted, "MiniLLM") {
    in_context(index_file.path().string(), [&] {
      for (Index sequence = 0; is_counted_whole() && sequence < index().lengths.size();
           ++sequence) {
        const TokenSpan span = index().span_of(sequence, tokens);
        if (span.end > span.begin) listed_.push_back(sequence);
      }
      index().require_to_cover(tokens);
    });
    is_counted_whole() ? scan() : estimate(index_file, wanted.max_length);
  }

  Index size() const override {
    return listed_.empty() ? index().lengths.size() : std::ssize(listed_);
  }
  Index bytes() const override { return std::ssize(listed_) * Index{sizeof(Index)}; }

 private:
  Index sequence_of(Index number) const { return listed_.empty() ? number : listed_[number]; }
  Index start(Index number) const override {
    return index().offsets[sequence_of(number)] / ids().type().bytes;
  }

  Example whole(Index number) const override {
    const TokenSpan span = index().span_of(sequence_of(number), file());
    const Index separator = find_separator(ids(), span);
    Example row{ids().tokens(span.begin, separator), {}};
    if (separator == span.end) return {row.ids, row.ids};
    row.labels.assign(row.ids.size(), no_target);
    const std::vector<Token> response = ids().tokens(separator + 1, span.end);
    for (std::vector<Token>* each : {&row.ids, &row.labels})
      each->insert(each->end(), response.begin(), response.end());
    return row;
  }

  std::deque<Index> listed_;  ///< The sequences that are not empty, if the file was scanned.
};

}  // namespace

std::unique_ptr<MappedExamples> open_megatron_file(const Path& tokens, const Path& index,
                                                   const ExampleRules& rules) {
  const MappedFile file(tokens);
  const MappedFile index_file(index);
  const bool has_prompts = in_context(index.string(), [&] {
    const MegatronIndex sequences(index_file);
    if (sequences.lengths.size() == 0) return false;
    const TokenSpan first = sequences.span_of(0, file);
    return find_separator(MappedArray(file.bytes(), sequences.type), first) < first.end;
  });
  if (has_prompts) return std::make_unique<MiniLlmFile>(file, index_file, rules);
  return std::make_unique<MegatronFile>(file, index_file, rules);
}

}  // namespace lockstep
