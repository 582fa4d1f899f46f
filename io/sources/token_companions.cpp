#include "io/sources/token_companions.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "io/text/text_stream.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

/// A companion has its word in place of one of `words_for_tokens`, or after the tokens' own name.
struct CompanionWord {
  std::string_view word;
  bool marks_targets;
};
constexpr std::array<CompanionWord, 13> companion_words{{{"labels_mask", true},
                                                         {"label_mask", true},
                                                         {"loss_mask", true},
                                                         {"completion_mask", true},
                                                         {"assistant_masks", true},
                                                         {"assistant_mask", true},
                                                         {"target_mask", true},
                                                         {"attention_mask", false},
                                                         {"masks", true},
                                                         {"mask", true},
                                                         {"labels", false},
                                                         {"label_document", false},
                                                         {"position_ids", false}}};
constexpr std::array<std::string_view, 4> words_for_tokens{"token_ids", "input_ids", "tokens",
                                                           "text_document"};

/// With `to` in place of `from` in its name, if that file is there.
std::optional<Path> renamed_sibling(Path path, std::string_view from, std::string_view to) {
  std::string name = path.filename().string();
  const std::size_t at = name.rfind(from);
  if (at == std::string::npos) return std::nullopt;
  path.replace_filename(name.replace(at, from.size(), to));
  return is_present(path) ? std::optional(path) : std::nullopt;
}

std::optional<Path> companion_by_word(const Path& tokens, std::string_view word) {
  for (const std::string_view own : words_for_tokens) {
    if (auto found = renamed_sibling(tokens, own, word)) return found;
  }
  const std::string ending = tokens.extension().string();
  return renamed_sibling(tokens, ending, fmt::format("_{}{}", word, ending));
}

std::optional<Path> tokens_by_word(const Path& companion) {
  const std::string ending = companion.extension().string();
  if (ending != ".npy" && ending != ".bin") return std::nullopt;
  for (const auto& [word, marks_targets] : companion_words) {
    for (const std::string_view own : words_for_tokens) {
      if (auto found = renamed_sibling(companion, word, own)) return found;
    }
    if (auto found = renamed_sibling(companion, fmt::format("_{}{}", word, ending), ending))
      return found;
  }
  return std::nullopt;
}

/// "mask" or "labels" alone may be in the name of any data.
bool is_named_as_mask(const Path& path) {
  const std::string name = path.filename().string();
  return std::ranges::any_of(companion_words, [&](const CompanionWord& each) {
    return each.word.find("_mask") != std::string_view::npos &&
           name.find(each.word) != std::string::npos;
  });
}

/// open-instruct writes the masks last, and a download may miss one.
void refuse_missing_part_mask(const Path& tokens) {
  if (!tokens.filename().string().starts_with("token_ids_part_")) return;
  std::error_code unreadable;
  for (const auto& entry :
       std::filesystem::directory_iterator(absolute(tokens).parent_path(), unreadable)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with("labels") && name != "_labels.partial.bin") continue;
    throw InputError(
        fmt::format("{} lies beside it, but its own mask, labels_mask{}, is missing", name,
                    tokens.filename().string().substr(std::string_view("token_ids").size())));
  }
}

/// Removes the number that a line starts with, and its comma.
Index take_table_number(TextStream::Line& whole, const Path& table) {
  std::string_view& line = whole.text;
  Index number = 0;
  const auto [end, error] = std::from_chars(line.begin(), line.end(), number);
  if (error != std::errc() || (end != line.end() && *end != ',')) {
    throw InputError(fmt::format("{} line {}: expected a document's start and end", table.string(),
                                 whole.number));
  }
  line.remove_prefix(std::min<std::size_t>(end - line.begin() + 1, line.size()));
  return number;
}

}  // namespace

Path token_file_of(Path path, bool follows_first_release) {
  const std::string name = path.filename().string();
  if (path.extension() == ".idx") return path.replace_extension(".bin");
  if (name == "label_mask.npy" && follows_first_release)
    return path.replace_filename("input_ids.npy");
  if (name.ends_with(".csv.gz")) return path.replace_extension().replace_extension(".npy");
  if (follows_first_release) return {};
  if (path.stem() == "dataset_statistics") return path.replace_filename("token_ids_part_0000.npy");
  // MiniLLM keeps the text of its examples beside them.
  if (const Path index = Path(path).replace_filename(path.stem() += "_0.idx");
      path.extension() == ".jsonl" && is_present(index)) {
    return token_file_of(index, false);
  }
  return tokens_by_word(path).value_or(Path());
}

std::optional<Path> find_label_mask(const Path& tokens, bool follows_first_release) {
  if (follows_first_release) {
    return tokens.filename() == "input_ids.npy" ? renamed_sibling(tokens, "input_ids", "label_mask")
                                                : std::nullopt;
  }
  if (const std::optional<Path> described = tokens_by_word(tokens)) {
    throw InputError(fmt::format("it describes {}, and holds no tokens of its own; name that file",
                                 described.value().filename().string()));
  }
  if (is_named_as_mask(tokens))
    throw InputError("it is named as a mask, and its token file is not beside it");
  std::optional<Path> mask;
  for (const auto& [word, marks_targets] : companion_words) {
    const std::optional<Path> found = companion_by_word(tokens, word);
    if (!found) continue;
    const std::string name = found.value().filename().string();
    if (!marks_targets) {
      throw InputError(
          fmt::format("{} lies beside it and cannot be honoured; give both as fields of records, "
                      "or move it away to train without it",
                      name));
    }
    if (mask) {
      throw InputError(fmt::format("it has two masks, {} and {}; move one away",
                                   mask.value().filename().string(), name));
    }
    mask = found;
  }
  if (!mask) refuse_missing_part_mask(tokens);
  return mask;
}

Path document_table_of(Path tokens) { return tokens.replace_extension(".csv.gz"); }

std::vector<Index> read_document_starts(const Path& table, Index tokens) {
  std::vector<Index> starts{0};
  TextStream stream(table);
  while (auto line = stream.next_line()) {
    const Index start = take_table_number(line.value(), table);
    const Index end = take_table_number(line.value(), table);
    if (start != starts.back() || end < start || end > tokens) {
      throw InputError(
          fmt::format("{} line {}: expected a document from token {} to at most {}, found {} to {}",
                      table.string(), line.value().number, starts.back(), tokens, start, end));
    }
    if (end > start) starts.push_back(end);
  }
  if (starts.back() != tokens) {
    throw InputError(fmt::format("{}: its documents end at token {} of {}", table.string(),
                                 starts.back(), tokens));
  }
  return starts;
}

}  // namespace lockstep
