#include "io/records/fields.hpp"
#include "io/records/record_content.hpp"
#include "io/records/records.hpp"
#include "io/text/text.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace lockstep::fuzz {
namespace {

// The first byte chooses the file's name and options; the rest is the file, in any encoding and
// compression.
void try_records(std::string_view input) {
  if (input.empty()) return;
  for (const char* for_arrow : {"PAR1", "ARROW1", "\xff\xff\xff\xff"}) {
    if (input.substr(1).starts_with(for_arrow)) return;
  }
  const unsigned choice = static_cast<unsigned char>(input.front());
  const char* name = std::array{"a.jsonl", "a.csv", "a.tsv", "a.txt", "a"}[choice % 5];
  const auto purpose = static_cast<Purpose>(choice / 5 % 3);
  const auto source = open_records(
      write(name, input.substr(1)),
      [&](const std::vector<std::string>& names) { return RecordShape::fits(names, {}, purpose); },
      {.tsv_quotes = static_cast<TsvQuotes>(choice / 15 % 3),
       .text_unit = choice < 225 ? TextUnit::by_ending : static_cast<TextUnit>(choice % 4)},
      purpose);
  Index line = 1;
  for (int count = 0; count < 10'000; ++count) {
    const std::optional<RawRecord> record = source->next();
    if (!record) return;
    require(record->number >= line, "line numbers rise");
    line = record->number;
    const OrderedJson fields = record->parse();
    const std::string text = fields.dump();  // Throws unless all is UTF-8.
    RecordContent::read(Fields(fields), {}, purpose);
  }
}

const bool has_records = add_target("records", try_records);

}  // namespace
}  // namespace lockstep::fuzz
