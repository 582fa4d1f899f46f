#include "io/examples/held_examples.hpp"

#include <algorithm>
#include <bit>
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

ExampleFacts facts_of_pair(ExampleFacts chosen, const ExampleFacts& rejected) {
  chosen.shorter_row = std::min(chosen.length, rejected.length);
  chosen.length += rejected.length;
  chosen.targets += rejected.targets;
  return chosen;
}

}  // namespace

void HeldExamples::add(EncodedRecord record, const RawRecord& raw) {
  if (files.empty() || files.back().path.native() != raw.file->path.native()) {
    files.push_back({raw.file->path, size_});
    units_.emplace_back(raw.file->unit);
  }
  label_numbers_.number(record, summary.labels);
  summary.feedback.add({record.feedback, record.origin});
  const auto keep = [&](Example& row, bool continues_text) {
    store(row, summary.add(row, rules_, record.was_cut, record.origin, continues_text), raw.number);
    ++size_;
  };
  if (record.examples.empty()) {
    ++summary.counts.left_out[record.left_out];
    if (record.is_fitted())
      summary.counts.first_left_out.try_emplace(record.left_out, record.origin);
  } else if (record.is_fitted()) {
    add_fitted(record, raw.number);
  } else {
    for (Example& example : record.examples) for_each_row(std::move(example), rules_, keep);
  }
  ++records_;
}

void HeldExamples::store(const Example& row, const ExampleFacts& facts, Index line) {
  const Entry added{tokens_,
                    line,
                    records_,
                    static_cast<std::int32_t>(facts.length),
                    static_cast<std::int32_t>(facts.targets),
                    static_cast<std::int32_t>(row.first_length),
                    row.label,
                    facts.was_cut,
                    facts.prompt_was_cut,
                    facts.continues_text,
                    facts.is_prompt};
  append_to_pieces<Entry>({&added, 1}, entry_pieces_);
  append_to_pieces<Token>(row.ids, token_pieces_);
  append_to_pieces<Token>(row.labels, token_pieces_);
  tokens_ += std::ssize(row.ids) + std::ssize(row.labels);
}

void HeldExamples::add_fitted(const EncodedRecord& record, Index line) {
  std::uint64_t& fingerprint = summary.fingerprint;
  std::optional<ExampleFacts> whole;
  for (const Example& row : record.examples) {
    const ExampleFacts own{.length = std::ssize(row.ids),
                           .targets = rules_.classifies ? 1 : count_targets(row),
                           .was_cut = record.was_cut,
                           .prompt_was_cut = record.prompt_was_cut,
                           .is_prompt = record.is_prompt};
    whole = whole ? facts_of_pair(whole.value(), own) : own;
    store(row, own, line);
    fingerprint =
        hash_of_tokens(row.labels, hash_of_tokens(row.ids, fingerprint + row.first_length));
  }
  summary.counts.add(whole.value());
  ++size_;
  if (!rules_.reads_feedback()) return;
  fingerprint = hash_with(fingerprint + std::bit_cast<std::uint32_t>(record.remarks.value),
                          record.remarks.record);
  std::string remarks = wire::pack(record.remarks);
  const Index tokens = ceil_div(std::ssize(remarks), Index{sizeof(Token)});
  remarks.resize(tokens * sizeof(Token));
  append_to_pieces<char>(remarks, token_pieces_);
  tokens_ += tokens;
}

void HeldExamples::finish(const ReadingRanks& ranks) {
  const auto describe = [&] { return wire::pack(summary, files, units_, size_, records_); };
  wire::unpack(ranks.from_first(describe), summary, files, units_, size_, records_);
  std::ranges::move(token_pieces_, std::back_inserter(entry_pieces_));
  token_pieces_ = {};
  stored_ = ranks.share(std::exchange(entry_pieces_, {}));
}

HeldExamples::Entry HeldExamples::entry(Index number, Index row) const {
  Entry found{};
  const Index place = number * entries_of_example() + row;
  std::memcpy(&found, &stored_.bytes()[place * sizeof found], sizeof found);
  return found;
}

const Token* HeldExamples::tokens_at(const Entry& found) const {
  const char* all = stored_.bytes().data() + size_ * entries_of_example() * sizeof found;
  return reinterpret_cast<const Token*>(all) + found.start;
}

Example HeldExamples::row_at(const Entry& found) const {
  const Token* ids = tokens_at(found);
  const Token* labels = ids + found.length;
  return {{ids, labels},
          {labels, labels + (rules_.classifies ? 0 : found.length)},
          found.first_length,
          found.label};
}

Example HeldExamples::example(Index number) const { return row_at(entry(number)); }

std::optional<Example> HeldExamples::rejected(Index number) const {
  if (entries_of_example() == 1) return std::nullopt;
  return row_at(entry(number, 1));
}

std::optional<Remarks> HeldExamples::remarks(Index number) const {
  if (!rules_.reads_feedback()) return std::nullopt;
  const Entry last = entry(number, entries_of_example() - 1);
  const Token* end = tokens_at(last) + Index{last.length} * (rules_.classifies ? 1 : 2);
  const Index offset = reinterpret_cast<const char*>(end) - stored_.bytes().data();
  const std::span<const char> rest = stored_.bytes().subspan(offset);
  return wire::Reader({rest.data(), rest.size()}).next<Remarks>();
}

ExampleFacts HeldExamples::facts(Index number) const {
  const auto of_row = [&](Index row) -> ExampleFacts {
    const Entry found = entry(number, row);
    return {found.length,         found.targets,        found.was_cut,
            found.prompt_was_cut, found.continues_text, found.is_prompt};
  };
  return entries_of_example() == 1 ? of_row(0) : facts_of_pair(of_row(0), of_row(1));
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
