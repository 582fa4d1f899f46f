#include "io/data/data_reader.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/examples/dealt_chunks.hpp"
#include "io/examples/held_examples.hpp"
#include "io/examples/prepared_file.hpp"
#include "io/examples/spelled_tokens.hpp"
#include "io/examples/token_files.hpp"
#include "io/examples/wire_forms.hpp"

namespace lockstep {
namespace {

/// A token file, or consecutive files of records.
struct FileGroup {
  std::vector<Path> files;
  bool holds_tokens;
};

std::vector<FileGroup> group_files(const std::vector<Path>& files, const ReadingRanks& ranks) {
  std::vector<FileGroup> groups;
  std::string kinds;
  for (const Path& file : files) {
    const bool holds_tokens = is_token_file(file);
    if (groups.empty() || holds_tokens || groups.back().holds_tokens) {
      groups.push_back({{}, holds_tokens});
      kinds += holds_tokens ? (is_hdf5_file(file) ? 'p' : 't') : 'r';
    }
    groups.back().files.push_back(file);
  }
  if (ranks.from_first([&] { return kinds; }) != kinds) {
    throw InputError("the data is not the same as on rank 0");
  }
  return groups;
}

}  // namespace

DataReader::DataReader(Path model_folder, ExampleRules rules, RecordFormat format, int threads,
                       std::function<void()> between_chunks, const ReadingRanks& ranks)
    : encoder_(std::move(model_folder), std::move(rules), std::move(format)),
      threads_(threads),
      between_chunks_(std::move(between_chunks)),
      ranks_(&ranks) {}

std::shared_ptr<ExampleSource> DataReader::map(const Path& file) const {
  between_chunks_();
  if (encoder_.rules().reads_feedback()) {
    throw InputError(fmt::format(
        "{} is a token file, which holds no pairs, labels, scores or prompts; give the records",
        file.string()));
  }
  if (encoder_.format().most_records > 0) {
    throw InputError(
        fmt::format("--max-examples is for records, and {} is a token file", file.string()));
  }
  if (is_hdf5_file(file)) return open_prepared_file(file, encoder_, *ranks_);
  return open_token_file(file, encoder_.rules(), encoder_.format().token_bytes);
}

std::vector<std::string> DataReader::encode(
    std::vector<Path> files, const std::function<void(EncodedRecord, const RawRecord&)>& take,
    const std::function<bool(double)>& wants_more) const {
  RecordChunks chunks(std::move(files), encoder_.format(), encoder_.purpose());
  SpelledTokens spelled;
  const auto check_and_take = [&](EncodedRecord record, const RawRecord& raw) {
    spelled.add(record, raw.file->path);
    take(std::move(record), raw);
  };
  DealtChunks<EncodedRecord> dealt(
      encoder_, *ranks_, threads_,
      {.encode = [&](const RawRecord& record) { return encoder_.encode(record); },
       .take = check_and_take,
       .wants_more = wants_more});
  dealt.run(chunks, between_chunks_);
  std::vector<std::string> notes = chunks.notes();
  spelled.finish(notes);
  const auto uses_template = [&] {
    return wire::pack(has_used_template() || dealt.has_used_template());
  };
  wire::unpack(ranks_->from_first(uses_template), has_used_template_);
  return notes;
}

std::shared_ptr<ExampleSource> DataReader::tokenise(std::vector<Path> files, Index enough) const {
  auto examples = std::make_shared<HeldExamples>(encoder_.rules());
  bool stops_early = false;
  std::vector<std::string> notes = encode(
      std::move(files),
      [&](EncodedRecord record, const RawRecord& raw) { examples->add(std::move(record), raw); },
      [&](double progress) {
        stops_early = examples->size() >= enough && progress < 1;
        return !stops_early;
      });
  if (stops_early) {
    notes.push_back(fmt::format("only the first {} examples of text were read", examples->size()));
  }
  examples->summary.notes = std::move(notes);
  examples->finish(*ranks_);
  return examples;
}

Dataset DataReader::read(const std::vector<Path>& files, Index enough) const {
  std::vector<std::shared_ptr<const ExampleSource>> sources;
  for (FileGroup& group : group_files(files, *ranks_)) {
    sources.push_back(group.holds_tokens ? map(group.files.front())
                                         : tokenise(std::move(group.files), enough));
  }
  return Dataset(std::move(sources));
}

std::vector<Prompt> DataReader::read_prompts(const std::vector<Path>& files,
                                             std::span<const Index> wanted) const {
  std::vector<Prompt> prompts;
  Index records = 0;
  const auto is_wanted = [&](Index record) {
    return wanted.empty() || std::ranges::binary_search(wanted, record);
  };
  // Of a chat's examples the last has the final answer, and of a text's the first has its start.
  const auto add_prompts_of = [&](const ExampleSource& examples) {
    for (Index first = 0, end = 0; first < examples.size(); first = end) {
      const Index record = examples.record_of(first);
      while (end < examples.size() && examples.record_of(end) == record) ++end;
      if (!is_wanted(records + record)) continue;
      Index chosen = end - 1;
      while (chosen > first && examples.facts(chosen).continues_text) --chosen;
      prompts.push_back(encoder_.prompt(examples.example(chosen)));
    }
    records += examples.records();
  };
  DealtChunks<Prompt> dealt(
      encoder_, *ranks_, threads_,
      {.encode = [&](const RawRecord& record) { return encoder_.prompt(record); },
       .take = [&](Prompt prompt, const RawRecord&) { prompts.push_back(std::move(prompt)); },
       .wants_record = [&] { return is_wanted(records++); }});
  for (FileGroup& group : group_files(files, *ranks_)) {
    if (group.holds_tokens) {
      const auto examples = map(group.files.front());
      if (ranks_->is_first()) add_prompts_of(*examples);
    } else {
      RecordChunks chunks(std::move(group.files), encoder_.format(), encoder_.purpose_of_prompts());
      dealt.run(chunks, between_chunks_);
    }
  }
  wire::unpack(ranks_->from_first([&] { return wire::pack(std::exchange(prompts, {})); }), prompts);
  return prompts;
}

}  // namespace lockstep
