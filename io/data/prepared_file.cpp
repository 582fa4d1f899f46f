#include "io/data/prepared_file.hpp"

#include <fmt/core.h>

namespace lockstep {
namespace {

class PreparedFile final : public MappedExamples {
 public:
  PreparedFile(const Path& path, const PreparedHeader& header, const ExampleRules& wanted)
      : MappedExamples(MappedFile(path), wanted) {
    summary = header.summary;
    in_context(path.string(), [&] { find_arrays(header); });
    const ExampleRules& used = header.rules;
    const DatasetCounts& counts = summary.counts;
    const bool keeps_length = used.max_length == wanted.max_length ||
                              (counts.cut_rows == 0 && counts.longest_row <= wanted.max_length);
    if (wanted.classifies && !keeps_length) {
      throw InputError(fmt::format("{} holds texts to classify for --seq-len {}; prepare it for {}",
                                   path.string(), used.max_length, wanted.max_length));
    }
    const bool cuts_alike = used.cuts_both == wanted.cuts_both || counts.cut_rows == 0;
    if (!keeps_length || !cuts_alike || used.max_prompt_length != wanted.max_prompt_length) scan();
    file().expect_random_reads();
    if (samples_of(header) != header.samples) {
      throw InputError(path.string() +
                       ": the token file is damaged, or has changed since 'prepare'");
    }
  }

  Index size() const override { return starts_.size() - 1; }
  Index length(Index number) const override {
    if (rules().max_prompt_length > 0) return facts(number).length;
    const auto [begin, end] = bounds(number);
    return std::min(end - begin, rules().max_length);
  }
  std::string origin(Index number) const override {
    return fmt::format("{} example {}", file().path().string(), number + 1);
  }

 private:
  void find_arrays(const PreparedHeader& header) {
    const auto array = [&](const char* name, Index count = -1) {
      const auto found = header.arrays.find(name);
      if (found == header.arrays.end() || (count >= 0 && found->second.count != count)) {
        throw InputError(fmt::format("the token file is damaged: /{} is missing or cut off", name));
      }
      return MappedArray(file(), found->second.offset, found->second.count, found->second.type);
    };
    starts_ = array("starts");
    ids_ = array("ids", starts_.size() == 0 ? INT64_MAX : starts_[size()]);
    has_labels_ = header.arrays.contains("labels");
    if (rules().classifies) {
      classes_ = array("classes", size());
      first_lengths_ = array("first_lengths", size());
    } else {
      targets_ = array(has_labels_ ? "labels" : "is_target", ids_.size());
    }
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

  std::pair<Index, Index> bounds(Index number) const {
    const Index begin = starts_[number];
    const Index end = starts_[number + 1];
    if (begin >= 0 && begin <= end && end <= ids_.size()) return {begin, end};
    throw InputError("the token file is damaged: /starts is out of order");
  }

  Example whole(Index number) const override {
    const auto [begin, end] = bounds(number);
    Example row{ids_.tokens(begin, end), {}};
    if (rules().classifies) {
      row.first_length = first_lengths_[number];
      row.label = static_cast<Token>(classes_[number]);
      if (row.label < 0 || row.label >= std::ssize(summary.labels) || row.first_length < 0) {
        throw InputError("the token file is damaged: a class or a length is impossible");
      }
      return row;
    }
    row.labels = targets_.tokens(begin, end);
    for (Index at = 0; !has_labels_ && at < end - begin; ++at) {
      row.labels[at] = row.labels[at] == 0 ? no_target : row.ids[at];
    }
    return row;
  }

  MappedArray starts_;
  MappedArray ids_;
  MappedArray targets_;
  bool has_labels_ = false;
  MappedArray classes_;
  MappedArray first_lengths_;
};

}  // namespace

std::unique_ptr<MappedExamples> open_prepared_file(const Path& path, const RecordEncoder& encoder) {
  const PreparedHeader header = PreparedHeader::read(path);
  const std::string name = path.string();
  const std::string model = encoder.model_folder().string();
  if (header.rules.classifies != encoder.rules().classifies) {
    throw InputError(fmt::format("{} was prepared for --task {}", name,
                                 header.rules.classifies ? "classify" : "lm"));
  }
  const bool can_check = header.tokenizer && has_tokenizer(model);
  if (can_check && header.tokenizer != encoder.text_encoder().vocabulary_fingerprint()) {
    throw InputError(
        fmt::format("{} was prepared with another tokenizer than that of {}, or with other "
                    "--add-tokens; prepare it again",
                    name, model));
  }
  auto examples = std::make_unique<PreparedFile>(path, header, encoder.rules());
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
