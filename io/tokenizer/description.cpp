#include "io/tokenizer/description.hpp"

#include <algorithm>
#include <tuple>

namespace lockstep::tokenizing {
namespace {

Json describe_ranked_model(const Tokenizer& tokenizer) {
  const Vocabulary& ranks = tokenizer.vocabulary();
  Json ids = Json::object();
  for (const auto& [spelling, id] : ranks) ids[spelling] = id;
  // The library numbers added tokens afresh, unless the vocabulary has them.
  for (const AddedToken& token : tokenizer.added_tokens()) ids[token.spelling] = token.id;

  std::vector<Merge> merges = merges_by_id(ranks);
  std::ranges::sort(merges, {},
                    [](const Merge& merge) { return std::tuple(merge.rank, merge.left); });
  Json pairs = Json::array();
  for (const Merge& merge : merges) {
    pairs.push_back(Json::array({*ranks.spelling_of(merge.left), *ranks.spelling_of(merge.right)}));
  }
  return {{"type", "BPE"},
          {"ignore_merges", true},
          {"vocab", std::move(ids)},
          {"merges", std::move(pairs)}};
}

Json describe_framing(const Tokenizer& tokenizer) {
  Json tokens = Json::object();
  const auto items_of = [&](const Framing::Layout& layout) {
    Json items = Json::array();
    for (const Framing::Part& part : layout) {
      if (part.text) {
        items.push_back(
            {{"Sequence", {{"id", part.text == 0 ? "A" : "B"}, {"type_id", part.type}}}});
      }
      for (const Token id : part.ids) {
        const std::string spelling = tokenizer.spelling_of(id);
        tokens[spelling] = {
            {"id", spelling}, {"ids", Json::array({id})}, {"tokens", Json::array({spelling})}};
        items.push_back({{"SpecialToken", {{"id", spelling}, {"type_id", part.type}}}});
      }
    }
    return items;
  };
  Json processor{{"type", "TemplateProcessing"},
                 {"single", items_of(tokenizer.framing().single)},
                 {"pair", items_of(tokenizer.framing().pair)}};
  processor["special_tokens"] = std::move(tokens);
  return processor;
}

}  // namespace

Json describe_added_tokens(const Tokenizer& tokenizer) {
  Json entries = Json::array();
  for (const AddedToken& token : tokenizer.added_tokens()) {
    entries.push_back({{"id", token.id},
                       {"content", token.spelling},
                       {"special", token.special},
                       {"normalized", token.after_normalising},
                       {"lstrip", token.strips_left},
                       {"rstrip", token.strips_right},
                       {"single_word", token.is_whole_word}});
  }
  return entries;
}

Json describe_ranked(const Tokenizer& tokenizer, Json stages) {
  stages["version"] = "1.0";
  stages["added_tokens"] = describe_added_tokens(tokenizer);
  stages["model"] = describe_ranked_model(tokenizer);
  stages["post_processor"] = describe_framing(tokenizer);
  return stages;
}

}  // namespace lockstep::tokenizing
