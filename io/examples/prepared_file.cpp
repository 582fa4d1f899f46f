#include "io/examples/prepared_file.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/examples/long_texts.hpp"
#include "io/examples/prepared_examples.hpp"
#include "io/examples/wire_forms.hpp"
#include "io/tokenizer/tokenizer_files.hpp"

namespace lockstep {
namespace {

/// The stored examples as a run's rules cut them.
class PreparedFile final : public MappedExamples {
 public:
  PreparedFile(const Path& path, const PreparedHeader& header, const ExampleRules& wanted,
               const ReadingRanks& ranks)
      : MappedExamples(MappedFile(path), wanted),
        stored_(in_context(path.string(), [&] { return PreparedExamples(file(), header); })) {
    summary = header.summary;
    if (wanted.classifies && !keeps_length(header.rules)) {
      throw InputError(fmt::format("{} holds texts to classify for --seq-len {}; prepare it for {}",
                                   path.string(), header.rules.max_length, wanted.max_length));
    }
    share_survey(header, ranks);
    file().expect_random_reads();
    if (samples_of(header) != header.samples) {
      throw InputError(path.string() +
                       ": the token file is damaged, or has changed since 'prepare'");
    }
  }

  Index size() const override { return stored_.size() + further_rows_; }
  ExampleFacts facts(Index number) const override {
    ExampleFacts found = MappedExamples::facts(number);
    found.continues_text = locate(number).row.value_or(0) > 0;
    return found;
  }
  Index length(Index number) const override {
    if (rules().max_prompt_length > 0) return facts(number).length;
    const auto [begin, end] = span_of(locate(number));
    return std::min(end - begin, rules().max_length);
  }
  std::string origin(Index number) const override { return stored_origin(locate(number).stored); }
  Index records() const override { return stored_.records(); }
  Index record_of(Index number) const override {
    return in_context(file().path().native(),
                      [&] { return stored_.record_of(locate(number).stored); });
  }
  Index bytes() const override { return std::ssize(long_texts_) * Index{sizeof(LongText)}; }

 private:
  struct LongText {
    Index stored;
    Index first;  ///< The number of its first row among the examples.
    Index rows;
  };
  struct Place {
    Index stored;
    std::optional<Index> row = {};  ///< Of a long text.
  };

  Place locate(Index number) const {
    const auto next = std::ranges::upper_bound(long_texts_, number, {}, &LongText::first);
    if (next == long_texts_.begin()) return {number};
    const LongText& text = *std::prev(next);
    const Index row = number - text.first;
    return row < text.rows ? Place{text.stored, row} : Place{text.stored + 1 + row - text.rows};
  }

  TokenSpan span_of(const Place& place) const {
    const Index tokens = stored_.length(place.stored);
    return place.row ? row_of_text(place.row.value(), tokens, rules()) : TokenSpan{0, tokens};
  }

  Example whole(Index number) const override {
    const Place place = locate(number);
    return place.row ? stored_.part(place.stored, span_of(place)) : stored_.whole(place.stored);
  }

  std::string stored_origin(Index stored) const {
    return fmt::format("{} example {}", file().path().string(), stored + 1);
  }

  /// The first rank finds the long texts and the counts, and tells the others.
  void share_survey(const PreparedHeader& header, const ReadingRanks& ranks) {
    const std::string identity = wire::pack(header.samples, header.summary.fingerprint);
    if (ranks.from_first([&] { return std::string(identity); }) != identity) {
      throw InputError("the data is not the same as on rank 0");
    }
    Index counted = ranks.is_first() && !survey_without_reading(header) ? 0 : stored_.size();
    while (!ranks.from_first([&] { return count_more(counted) ? "more" : ""; }).empty()) continue;
    const auto describe = [&] { return wire::pack(summary, long_texts_, further_rows_); };
    wire::unpack(ranks.from_first(describe), summary, long_texts_, further_rows_);
  }

  /// Whether the length that the stored counts are for, and the one that is wanted, cut alike.
  bool keeps_length(const ExampleRules& used) const {
    const DatasetCounts& counts = summary.counts;
    return used.max_length == rules().max_length ||
           (counts.cut_rows == 0 && counts.further_rows == 0 &&
            counts.longest_row <= rules().max_length &&
            (counts.cut_prompts == 0 || !stored_.has_prompt_texts()));
  }

  /// Fails if the stored counts do not hold under the wanted rules, nor lead to those that do.
  bool survey_without_reading(const PreparedHeader& header) {
    const ExampleRules& used = header.rules;
    const DatasetCounts& counts = header.summary.counts;
    if (!keeps_length(used) || used.max_prompt_length != rules().max_prompt_length) return false;
    const bool shortens_prompts = counts.cut_prompts > 0 && stored_.has_prompt_texts();
    if (counts.cut_rows == 0 && counts.further_rows == 0 && !shortens_prompts) return true;
    if (used.cuts_both != rules().cuts_both && (counts.cut_rows > 0 || shortens_prompts)) {
      return false;
    }
    if (rules().classifies) return true;
    if (used.follows_first_release == rules().follows_first_release) {
      if (counts.further_rows > 0) find_long_texts(has_only_texts(header));
      return true;
    }
    if (stored_.has_prompt_texts() || counts.further_rows > 0) return false;
    if (rules().follows_first_release) return true;
    const bool are_all_texts = has_only_texts(header);
    find_long_texts(are_all_texts);
    if (long_texts_.empty()) return true;
    if (are_all_texts) count_dropped_ends(header);
    return are_all_texts;
  }

  /// Whether every token that was counted is a target, but for the first of each row.
  bool has_only_texts(const PreparedHeader& header) const {
    const DatasetCounts& counts = header.summary.counts;
    if (stored_.has_prompt_texts() || stored_.has_given_ids() || counts.cut_prompts > 0 ||
        (header.rules.cuts_both && counts.cut_rows > 0)) {
      return false;
    }
    Index rows = counts.further_rows;
    for (Index stored = 0; stored < stored_.size(); ++stored) {
      rows += stored_length(stored) > 0 ? 1 : 0;
    }
    return counts.targets + rows == counts.tokens;
  }

  Index stored_length(Index stored) const {
    return in_context(file().path().native(), [&] { return stored_.length(stored); });
  }

  bool starts_as_text(Index stored) const {
    return in_context(stored_origin(stored), [&] {
      return stored_.prompt_texts(stored).empty() &&
             is_long_text(stored_.part(stored, {0, rules().max_length + 1}), rules());
    });
  }

  void find_long_texts(bool are_all_texts) {
    for (Index stored = 0; stored < stored_.size(); ++stored) {
      if (stored_length(stored) <= rules().max_length) continue;
      if (are_all_texts || starts_as_text(stored)) add_long_text(stored);
    }
  }

  void add_long_text(Index stored) {
    const Index rows = rows_of_text(stored_length(stored), rules());
    long_texts_.push_back({stored, stored + further_rows_, rows});
    further_rows_ += rows - 1;
  }

  /// Release 0.1 stored the ends of long texts, but neither counted nor hashed them.
  void count_dropped_ends(const PreparedHeader& header) {
    DatasetCounts& counts = summary.counts;
    for (const LongText& text : long_texts_) {
      const Index dropped = stored_length(text.stored) - rules().max_length;
      counts.targets += dropped;
      counts.tokens += dropped + text.rows - 1;
    }
    counts.cut_rows -= std::ssize(long_texts_);
    counts.further_rows = further_rows_;
    summary.fingerprint = hash_with(summary.fingerprint + header.samples, "with their ends");
  }

  /// Reads a part of the file, so that the other ranks do not take a long wait for a hang.
  bool count_more(Index& counted) {
    constexpr Index tokens_at_once = Index{1} << 26;
    if (counted == 0 && stored_.size() > 0) {
      summary.counts = {.first_without_target = {}, .left_out = summary.counts.left_out};
      summary.fingerprint = 0;
      long_texts_.clear();
      further_rows_ = 0;
    }
    for (Index tokens = 0; counted < stored_.size() && tokens < tokens_at_once; ++counted) {
      const std::string place = stored_origin(counted);
      Example example = in_context(place, [&] { return stored_.whole(counted); });
      tokens += std::ssize(example.ids);
      if (is_long_text(example, rules())) add_long_text(counted);
      for_each_row(std::move(example), rules(), [&](Example& row, bool continues_text) {
        summary.add(row, rules(), false, place, continues_text);
      });
    }
    return counted < stored_.size();
  }

  std::uint64_t samples_of(const PreparedHeader& header) const {
    std::uint64_t hash = 0;
    for (const auto& [name, array] : header.arrays) {
      const std::string_view stored =
          file().bytes().substr(array.offset, array.count * array.type.bytes);
      for (const auto& [first, count] : sampled_blocks(std::ssize(stored))) {
        hash = hash_with(hash, stored.substr(first, count));
      }
    }
    return hash;
  }

  PreparedExamples stored_;
  std::vector<LongText> long_texts_;
  Index further_rows_ = 0;
};

}  // namespace

std::unique_ptr<MappedExamples> open_prepared_file(const Path& path, const RecordEncoder& encoder,
                                                   const ReadingRanks& ranks) {
  const PreparedHeader header = PreparedHeader::read(path);
  const std::string name = path.string();
  const std::string model = encoder.model_folder().string();
  if (header.rules.classifies != encoder.rules().classifies) {
    throw InputError(fmt::format("{} was prepared for --task {}", name,
                                 header.rules.classifies ? "classify" : "lm"));
  }
  const bool can_check = header.tokenizer && (encoder.format().encoding.follows_first_release
                                                  ? had_tokenizer_in_first_release(model)
                                                  : has_tokenizer(model));
  if (can_check && ranks.is_first() &&
      header.tokenizer != encoder.text_encoder().vocabulary_fingerprint()) {
    throw InputError(
        fmt::format("{} was prepared with another tokenizer than that of {}, or with other "
                    "--add-tokens; prepare it again",
                    name, model));
  }
  auto examples = std::make_unique<PreparedFile>(path, header, encoder.rules(), ranks);
  examples->check_samples();
  std::vector<std::string>& notes = examples->summary.notes;
  if (header.tokenizer) {
    const std::string& wanted = encoder.format().encoding.chat_template;
    const std::string note =
        fmt::format("{} was prepared with --template {}", name, header.chat_template);
    const bool asks_for_another =
        wanted != "auto" && Path(wanted).filename() != Path(header.chat_template).filename();
    notes.push_back(
        asks_for_another
            ? fmt::format("warning: {}, so --template {} does not apply to it", note, wanted)
            : note);
    if (!can_check)
      notes.push_back(fmt::format("warning: {} has no tokenizer to check it against", model));
  }
  return examples;
}

}  // namespace lockstep
