#include "io/examples/token_files.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace lockstep::fuzz {
namespace {

// Tokens, and after "INDEX" or "MASK" the file beside them.
void try_tokens(std::string_view input) {
  const bool has_index = input.find("INDEX") != std::string_view::npos;
  const bool has_mask = !has_index && input.find("MASK") != std::string_view::npos;
  const ExampleRules rules{60'000, 2 + std::ssize(input) % 9, std::ssize(input) % 4};
  const char* name = has_index ? "indexed.bin" : has_mask ? "input_ids.npy" : "a.bin";
  const Path path = write(name, take_until(input, has_index ? "INDEX" : "MASK"));
  write(has_index ? "indexed.idx" : "label_mask.npy", input);

  const auto examples = open_token_file(path, rules, 0);
  DatasetCounts counts;
  for (Index number = 0; number < examples->size(); ++number) {
    Example example = examples->example(number);
    require(std::ssize(example.ids) == examples->length(number), "a length is known in advance");
    counts.add(ExampleRules{0, rules.max_length}.cut(example));
  }
  const DatasetCounts& stated = examples->summary.counts;
  require(counts.tokens == stated.tokens && counts.targets == stated.targets, "counts are right");
}

const bool has_tokens = add_target("tokens", try_tokens);

}  // namespace
}  // namespace lockstep::fuzz
