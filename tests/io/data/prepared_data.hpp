#pragma once

#include "io/examples/prepared_file.hpp"
#include "tests/io/data/data_files.hpp"

namespace lockstep::test {

/// As `prepare` does. Only the first of the reader's ranks writes.
inline void prepare_with(const DataReader& reader, const std::vector<Path>& from, const Path& to) {
  std::optional<PreparedWriter> writer;
  if (reader.ranks().is_first()) writer.emplace(to, reader.encoder().rules());
  reader.encode(
      from, [&](EncodedRecord record, const RawRecord&) { writer.value().add(std::move(record)); },
      [](double) { return true; });
  if (writer) writer->publish(reader.encoder().text_encoder().vocabulary_fingerprint(), "auto");
}

/// The ids and then the labels of each example.
inline std::vector<std::vector<Token>> tokens_of_all(const Dataset& data) {
  std::vector<std::vector<Token>> all;
  for (Index number = 0; number < data.examples(); ++number) {
    const Example example = data.example(number);
    all.insert(all.end(), {example.ids, example.labels});
  }
  return all;
}

inline auto counts_in(const Dataset& data) {
  const DatasetCounts& counts = data.counts();
  return std::tuple(counts.tokens, counts.targets, counts.longest_row, counts.cut_rows,
                    counts.cut_prompts, counts.rows_without_target, counts.further_rows,
                    counts.left_out);
}

}  // namespace lockstep::test
