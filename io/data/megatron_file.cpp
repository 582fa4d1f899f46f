#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "io/data/token_files.hpp"

namespace lockstep {
namespace {

IntegerType megatron_type(Index code) {
  for (const auto& [known, type] : {std::pair{1, IntegerType{1}},
                                    {2, {1, true}},
                                    {3, {2, true}},
                                    {4, {4, true}},
                                    {5, {8, true}},
                                    {8, {2}}}) {
    if (code == known) return type;
  }
  throw InputError(
      fmt::format("expected the code of an integer type, 1 to 5 or 8, found {}", code));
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
};

/// A document is cut into as many examples as it takes. In MiniLLM's files, a sequence is one
/// example, with a separator between its prompt and its response.
class MegatronFile final : public MappedExamples {
 public:
  MegatronFile(const MappedFile& tokens, const MappedFile& index_file, const ExampleRules& wanted)
      : MappedExamples(tokens, wanted) {
    token_files.push_back(index_file.watched());
    in_context(index_file.path().string(), [&] { find_examples(MegatronIndex(index_file)); });
    summary.notes.push_back(fmt::format("{}: {} tokens of {} ({})", tokens.path().string(),
                                        ids_.size(), ids_.type().name(),
                                        has_prompts_ ? "MiniLLM" : "Megatron"));
    if (has_prompts_) {
      scan();
      return;
    }
    tokens.expect_random_reads();
    summary.fingerprint = tokens.fingerprint(index_file.fingerprint(wanted.max_length));
  }

  Index size() const override { return std::ssize(starts_) - 1; }
  ExampleFacts facts(Index number) const override {
    if (has_prompts_) return MappedExamples::facts(number);
    const Index tokens = starts_[number + 1] - starts_[number];
    return {tokens, tokens - 1};
  }
  std::string origin(Index number) const override {
    return fmt::format("{} example {} (from token {})", file().path().string(), number + 1,
                       starts_[number]);
  }
  Index bytes() const override { return std::ssize(starts_) * Index{sizeof(Index)}; }

 private:
  /// It is -1 in the file's type.
  Token separator() const { return ids_.type().is_signed ? -1 : 65535; }

  void find_examples(const MegatronIndex& index) {
    const Index sequences = index.lengths.size();
    ids_ = MappedArray(file().bytes(), index.type);
    const Index first_length = sequences == 0 ? 0 : std::min(index.lengths[0], ids_.size());
    for (Index at = 0; at < first_length; ++at) has_prompts_ |= ids_[at] == separator();
    // MiniLLM's writer marks no documents.
    const Index boundaries = index.documents.size();
    const bool has_documents =
        !has_prompts_ && boundaries > 1 && index.documents[boundaries - 1] == sequences;

    Index end = 0;
    for (Index sequence = 0, boundary = 0; sequence < sequences; ++sequence) {
      if (index.lengths[sequence] < 0 || index.offsets[sequence] != end * index.type.bytes) {
        throw InputError(fmt::format("sequence {} does not follow the one before", sequence + 1));
      }
      end += index.lengths[sequence];
      if (end > ids_.size()) refuse_size("at least ", end);
      while (has_documents && index.documents[boundary] <= sequence) ++boundary;
      if (!has_documents || index.documents[boundary] == sequence + 1 ||
          sequence + 1 == sequences) {
        end_document(end);
      }
    }
    if (end * index.type.bytes != file().size()) refuse_size("", end);
  }

  void end_document(Index end) {
    while (starts_.back() < end) {
      starts_.push_back(has_prompts_ ? end : std::min(end, starts_.back() + rules().max_length));
      if (has_prompts_) return;
      const ExampleFacts last = facts(size() - 1);
      if (last.targets == 0 && summary.counts.rows_without_target == 0) {
        summary.counts.first_without_target = origin(size() - 1);
      }
      summary.counts.add(last);
    }
  }

  [[noreturn]] void refuse_size(const char* bound, Index tokens) const {
    throw InputError(fmt::format("it lists {}{} tokens of {}, but {} has {} bytes", bound, tokens,
                                 ids_.type().name(), file().path().string(), file().size()));
  }

  Example whole(Index number) const override {
    Example row{ids_.tokens(starts_[number], starts_[number + 1]), {}};
    Index prompt = has_prompts_ ? std::ranges::find(row.ids, separator()) - row.ids.begin() : 0;
    if (prompt == std::ssize(row.ids)) {
      prompt = 0;
    } else if (has_prompts_) {
      row.ids.erase(row.ids.begin() + prompt);
    }
    row.labels = row.ids;
    std::fill_n(row.labels.begin(), prompt, no_target);
    return row;
  }

  MappedArray ids_;
  bool has_prompts_ = false;
  std::deque<Index> starts_{0};
};

}  // namespace

std::unique_ptr<MappedExamples> open_megatron_file(const Path& tokens, const Path& index,
                                                   const ExampleRules& rules) {
  return std::make_unique<MegatronFile>(MappedFile(tokens), MappedFile(index), rules);
}

}  // namespace lockstep
