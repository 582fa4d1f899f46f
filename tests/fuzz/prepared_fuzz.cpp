#include "io/examples/prepared_file.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace lockstep::fuzz {
namespace {

/// Gives any arrays the checksums that would otherwise stop every mutation. Each is a byte for its
/// type, and then its contents up to "NEXT".
Path with_checksums(std::string_view input, const ExampleRules& rules) {
  PreparedHeader header;
  header.rules = rules;
  header.summary.labels = {{"no", ""}, {"yes", ""}};
  std::map<std::string, std::string_view> contents;
  for (const char* name : {"starts", "ids", "is_target", "labels", "classes", "first_lengths",
                           "prompt_starts", "prompt_texts", "records"}) {
    const std::string_view part = take_until(input, "NEXT");
    if (part.empty()) continue;
    const int bytes = 1 << (part.front() & 3);
    header.arrays[name] = {{bytes, bytes > 2}, (std::ssize(part) - 1) / bytes};
    contents[name] = part.substr(1, header.arrays[name].count * bytes);
  }
  for (const auto& array : contents) header.samples = hash_with(header.samples, array.second);
  Path path = folder() / "a.h5";
  remove(path);
  header.create(path);
  const File file = File::update(path);
  for (const auto& [name, bytes] : contents) {
    file.write_at(header.arrays[name].offset, std::as_bytes(std::span(bytes)));
  }
  return path;
}

// A whole file from `prepare`, or else its arrays.
void try_prepared(std::string_view input) {
  const ExampleRules used{60'000, 6, 0, input.ends_with("CLASSIFY")};
  const Path path =
      input.starts_with("\x89HDF") ? write("a.h5", input) : with_checksums(input, used);
  ExampleRules wanted = used;
  wanted.max_length += std::ssize(input) % 2;
  wanted.max_prompt_length = std::ssize(input) % 3;
  const auto examples = open_prepared_file(path, RecordEncoder(folder(), wanted, {}));
  for (Index number = 0; number < examples->size(); ++number) {
    const Example example = examples->example(number);
    require(std::ssize(example.ids) == examples->length(number), "a length is known in advance");
    require(examples->record_of(number) < examples->records(), "an example has a record");
  }
}

const bool has_prepared = add_target("prepared", try_prepared);

}  // namespace
}  // namespace lockstep::fuzz
