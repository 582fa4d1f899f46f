#include "io/examples/held_examples.hpp"

#include <algorithm>
#include <cstring>

#include "io/examples/long_texts.hpp"
#include "io/examples/wire_forms.hpp"

namespace lockstep {
namespace {

template <class Value>
void append_to_pieces(std::span<const Value> values, std::deque<std::string>& pieces) {
  constexpr std::size_t piece_size = std::size_t{1} << 18;
  std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  while (!bytes.empty()) {
    if (pieces.empty() || pieces.back().size() == piece_size) {
      pieces.emplace_back().reserve(piece_size);
    }
    const std::string_view part = bytes.substr(0, piece_size - pieces.back().size());
    pieces.back() += part;
    bytes.remove_prefix(part.size());
  }
}

}  // namespace

void HeldExamples::add(EncodedRecord record, const RawRecord& raw) {
  if (files.empty() || files.back().path.native() != raw.file->path.native()) {
    files.push_back({raw.file->path, size_});
    units_.emplace_back(raw.file->unit);
  }
  label_numbers_.number(record, summary.labels);
  if (record.examples.empty()) ++summary.counts.left_out[record.left_out];
  const auto keep = [&](Example& row, bool continues_text) {
    const ExampleFacts left =
        summary.add(row, rules_, record.was_cut, record.origin, continues_text);
    const Entry added{tokens_,
                      raw.number,
                      records_,
                      static_cast<std::int32_t>(left.length),
                      static_cast<std::int32_t>(left.targets),
                      static_cast<std::int32_t>(row.first_length),
                      row.label,
                      left.was_cut,
                      left.prompt_was_cut,
                      continues_text};
    append_to_pieces<Entry>({&added, 1}, entry_pieces_);
    append_to_pieces<Token>(row.ids, token_pieces_);
    append_to_pieces<Token>(row.labels, token_pieces_);
    tokens_ += std::ssize(row.ids) + std::ssize(row.labels);
    ++size_;
  };
  for (Example& example : record.examples) for_each_row(std::move(example), rules_, keep);
  ++records_;
}

void HeldExamples::finish(const ReadingRanks& ranks) {
  const auto describe = [&] { return wire::pack(summary, files, units_, size_, records_); };
  wire::unpack(ranks.from_first(describe), summary, files, units_, size_, records_);
  std::ranges::move(token_pieces_, std::back_inserter(entry_pieces_));
  token_pieces_ = {};
  stored_ = ranks.share(std::exchange(entry_pieces_, {}));
}

HeldExamples::Entry HeldExamples::entry(Index number) const {
  Entry found{};
  std::memcpy(&found, &stored_.bytes()[number * sizeof found], sizeof found);
  return found;
}

Example HeldExamples::example(Index number) const {
  const Entry found = entry(number);
  const auto* all = reinterpret_cast<const Token*>(stored_.bytes().data() + size_ * sizeof found);
  const Token* ids = all + found.start;
  const Token* labels = ids + found.length;
  return {{ids, labels},
          {labels, labels + (rules_.classifies ? 0 : found.length)},
          found.first_length,
          found.label};
}

ExampleFacts HeldExamples::facts(Index number) const {
  const Entry found = entry(number);
  return {found.length, found.targets, found.was_cut, found.prompt_was_cut, found.continues_text};
}

std::string HeldExamples::origin(Index number) const {
  const auto file = std::ranges::upper_bound(files, number, {}, &SourceFile::first_example) - 1;
  return RecordFile{file->path, units_[file - files.begin()].c_str()}.place(entry(number).line);
}

Index HeldExamples::bytes() const {
  constexpr Index bytes_of_file = 512;  // With the parts of its path.
  return ceil_div(std::ssize(stored_.bytes()), Index{stored_.users}) +
         std::ssize(files) * bytes_of_file;
}

}  // namespace lockstep
