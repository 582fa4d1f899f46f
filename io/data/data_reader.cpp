#include "io/data/data_reader.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/data/held_examples.hpp"
#include "io/data/prepared_file.hpp"
#include "io/data/record_chunks.hpp"
#include "io/data/token_files.hpp"

namespace lockstep {

DataReader::DataReader(Path model_folder, ExampleRules rules, RecordFormat format, int threads,
                       std::function<void()> between_chunks, const ReadingRanks& ranks)
    : encoder_(std::move(model_folder), std::move(rules), std::move(format)),
      threads_(threads),
      between_chunks_(std::move(between_chunks)),
      ranks_(&ranks) {}

std::shared_ptr<ExampleSource> DataReader::map(const Path& file) const {
  between_chunks_();
  if (encoder_.format().most_records > 0) {
    throw InputError(
        fmt::format("--max-examples is for records, and {} is a token file", file.string()));
  }
  if (is_hdf5_file(file)) return open_prepared_file(file, encoder_);
  return open_token_file(file, encoder_.rules(), encoder_.format().token_bytes);
}

std::shared_ptr<ExampleSource> DataReader::tokenise(std::vector<Path> files, Index enough) const {
  auto examples = std::make_shared<HeldExamples>(encoder_.rules());
  RecordChunks chunks(std::move(files), encoder_.format(), encoder_.purpose());
  Workers workers(threads_);
  while (chunks.has_more() && examples->size() < enough) {
    between_chunks_();
    const RecordChunk chunk = chunks.next();
    std::vector<EncodedRecord> encoded = chunk.encode(encoder_, workers);
    for (std::size_t i = 0; i < encoded.size(); ++i) {
      examples->add(std::move(encoded[i]), chunk.records[i]);
    }
  }
  examples->summary.notes = chunks.notes();
  if (chunks.has_more()) {
    examples->summary.notes.push_back(
        fmt::format("only the first {} examples of text were read", examples->size()));
  }
  return examples;
}

Dataset DataReader::read(const std::vector<Path>& files, Index enough) const {
  std::vector<std::shared_ptr<const ExampleSource>> sources;
  for (auto next = files.begin(); next != files.end();) {
    const auto text_end = std::find_if(next, files.end(), is_token_file);
    if (text_end == next) {
      sources.push_back(map(*next++));
    } else {
      sources.push_back(tokenise({next, text_end}, enough));
      next = text_end;
    }
  }
  return Dataset(std::move(sources));
}

std::vector<Prompt> DataReader::read_prompts(const std::vector<Path>& files,
                                             std::span<const Index> wanted) const {
  std::vector<Prompt> prompts;
  Index number = 0;
  const auto wants_next = [&] {
    return wanted.empty() || std::ranges::binary_search(wanted, number++);
  };
  Workers workers(threads_);
  for (const Path& file : files) {
    if (is_token_file(file)) {
      const auto examples = map(file);
      for (Index own = 0; own < examples->size(); ++own) {
        if (wants_next()) prompts.push_back(encoder_.prompt(examples->example(own)));
      }
      continue;
    }
    for (RecordChunks chunks({file}, encoder_.format(), Purpose::continue_prompt);
         chunks.has_more();) {
      between_chunks_();
      RecordChunk chunk = chunks.next();
      std::vector<const RawRecord*> records;
      for (const RawRecord& record : chunk.records) {
        if (wants_next()) records.push_back(&record);
      }
      const std::size_t first = prompts.size();
      prompts.resize(first + records.size());
      workers.for_each(std::ssize(records),
                       [&](Index i) { prompts[first + i] = encoder_.prompt(*records[i]); });
      if (chunk.fault) std::rethrow_exception(chunk.fault);
    }
  }
  return prompts;
}

}  // namespace lockstep
