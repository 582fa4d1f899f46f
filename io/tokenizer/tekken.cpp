#include "io/tokenizer/tekken.hpp"

#include <fmt/core.h>

#include <set>

#include "io/tokenizer/vocabulary_lists.hpp"

namespace lockstep::tokenizing {
namespace {

Index count_in(const Json& config, const char* key, Index lowest, Index highest) {
  const Json count = field_of(config, key);
  if (count.is_number_integer() && count >= lowest && count <= highest) return count.get<Index>();
  throw InputError(fmt::format("config.{}: expected a whole number from {} to {}, found {}", key,
                               lowest, highest, excerpt(count)));
}

const Json& entry_of_rank(const Json& file, const char* list, Index rank) {
  const Json& entry = file.at(list).at(rank);
  if (entry.at("rank") == rank) return entry;
  throw InputError(
      fmt::format("{}: expected the rank {}, found {}", list, rank, excerpt(entry.at("rank"))));
}

std::vector<std::string> named_special_tokens(const Json& file) {
  if (const Index count = std::ssize(field_of(file, "special_tokens")); count > 0) {
    std::vector<std::string> spellings(count);
    for (Index rank = 0; rank < count; ++rank)
      entry_of_rank(file, "special_tokens", rank).at("token_str").get_to(spellings[rank]);
    return spellings;
  }
  const Json version = field_of(file.at("config"), "version");
  if (!std::set<Json>{"v1", "v2", "v3", "v7"}.contains(version)) {
    throw InputError("special_tokens: expected a list in a file of version " + excerpt(version));
  }
  // Files of those versions leave them to the code of mistral-common.
  return {"<unk>",
          "<s>",
          "</s>",
          "[INST]",
          "[/INST]",
          "[AVAILABLE_TOOLS]",
          "[/AVAILABLE_TOOLS]",
          "[TOOL_RESULTS]",
          "[/TOOL_RESULTS]",
          "[TOOL_CALLS]",
          "[IMG]",
          "<pad>",
          "[IMG_BREAK]",
          "[IMG_END]",
          "[PREFIX]",
          "[MIDDLE]",
          "[SUFFIX]",
          "[SYSTEM_PROMPT]",
          "[/SYSTEM_PROMPT]",
          "[TOOL_CONTENT]"};
}

Json numbered_special_tokens(const std::vector<std::string>& named, Index count) {
  Json tokens = Json::array();
  std::set<std::string> seen;
  for (Index id = 0; id < count; ++id) {
    const std::string spelling =
        id < std::ssize(named) ? named[id] : fmt::format("<SPECIAL_{}>", id);
    if (!seen.insert(spelling).second)
      throw InputError(fmt::format("special_tokens: {} is there twice", excerpt(spelling)));
    tokens.push_back({{"id", id}, {"content", spelling}, {"special", true}});
  }
  return tokens;
}

}  // namespace

Tekken Tekken::parse(std::string_view text) {
  const Json file = parse_object(text);
  const Json& config = file.at("config");
  const std::vector<std::string> named = named_special_tokens(file);
  const Index specials = count_in(config, "default_num_special_tokens", std::ssize(named), 1 << 16);
  const Index size =
      count_in(config, "default_vocab_size", specials, specials + std::ssize(file.at("vocab")));

  Tekken tekken{
      config.at("pattern").get<std::string>(), numbered_special_tokens(named, specials), {}};
  for (Index rank = 0; specials + rank < size; ++rank) {
    const Json& bytes = entry_of_rank(file, "vocab", rank).at("token_bytes");
    std::optional<std::string> spelling = spelling_from_base64(bytes.get<std::string>());
    if (!spelling || tekken.ranks.id_of(*spelling)) {
      throw InputError(fmt::format("vocab: expected a new token in base64 at rank {}, found {}",
                                   rank, excerpt(bytes)));
    }
    tekken.ranks.add(std::move(spelling.value()), static_cast<Token>(specials + rank));
  }
  require_every_byte(tekken.ranks);
  return tekken;
}

}  // namespace lockstep::tokenizing
