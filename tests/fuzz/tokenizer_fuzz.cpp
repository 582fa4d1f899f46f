#include <algorithm>

#include "io/chat/text_encoder.hpp"
#include "io/text/unicode.hpp"
#include "io/tokenizer/file_names.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace lockstep::fuzz {
namespace {

// The input is a prompt, a response, and files, each a line with its name and then its contents.
// A line of "====" ends each of them.
void try_tokenizer(std::string_view input) {
  constexpr std::string_view separator = "\n====\n";
  const std::string prompt = unicode::repaired(take_until(input, separator));
  const std::string response = unicode::repaired(take_until(input, separator));
  for (const auto& entry : std::filesystem::directory_iterator(folder())) remove(entry);
  while (!input.empty()) {
    const std::string name(take_until(input, "\n"));
    const std::string_view contents = take_until(input, separator);
    const auto is_in = [&](const auto& names) {
      return std::find(names.begin(), names.end(), name) != names.end();
    };
    if (is_in(vocabulary_files) || is_in(tokenizer_side_files)) write(name, contents);
  }

  const TextEncoder encoder(folder(), "auto", prompt.size() % 2 == 0);
  const std::string decoded = encoder.decode(encoder.text(prompt).ids, false);
  require(unicode::repaired(decoded) == decoded, "decoded text is UTF-8");
  bool was_cut = false;
  require(encoder.to_classify(prompt, &response, 12, was_cut).ids.size() <= 12, "a pair is cut");
  const std::vector<Message> turns{
      {"user", prompt}, {"assistant", response}, {"user", response}, {"assistant", prompt}};
  const Example chat = encoder.chat({turns}).back();
  require(chat.ids.size() == chat.labels.size(), "every token has a label");
}

const bool has_tokenizer = add_target("tokenizer", try_tokenizer);

}  // namespace
}  // namespace lockstep::fuzz
