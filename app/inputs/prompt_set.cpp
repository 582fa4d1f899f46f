#include "app/inputs/prompt_set.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "io/checkpoint/manifest.hpp"
#include "io/examples/wire_forms.hpp"
#include "io/text/text.hpp"
#include "io/weights/exported_config.hpp"

namespace lockstep {
namespace {

/// For a chat this only tries a first turn, so that the template refuses before weights are read.
std::vector<Prompt> encode_typed(const Recipe& recipe, const ModelFolder& source,
                                 const PromptSet& set) {
  const char* option = recipe.chats ? "--chat" : "--prompt";
  if (!set.encoder) throw InputError(fmt::format("{}: {} has no tokenizer", option, recipe.model));
  std::vector<Prompt> prompts;
  for (const std::string& text :
       recipe.chats ? std::vector<std::string>{"?"} : recipe.typed_prompts) {
    const Message question{"user", text};
    prompts.push_back(in_context(option, [&] {
      return set.ask({.turns = {question}, .needs_template = recipe.chats}, recipe,
                     source.model.vocabulary);
    }));
  }
  return prompts;
}

void require_room_to_answer(const std::vector<Prompt>& prompts, Index max_length) {
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    const Index length = std::ssize(prompts[i].ids);
    if (length == 0)
      throw InputError(fmt::format("prompt {} has no token to continue from", i + 1));
    if (length < max_length) continue;
    throw InputError(
        fmt::format("prompt {} has {} tokens, which leaves no room for an answer within --seq-len "
                    "{}; raise that, or cut prompts with --max-prompt-len",
                    i + 1, length, max_length));
  }
}

}  // namespace

std::vector<Token> end_tokens_of(const Recipe& recipe, const ModelFolder& source,
                                 const ChatTokens& chat,
                                 const std::optional<TextEncoder>& encoder) {
  std::vector<Token> tokens = declared_end_tokens(source.path);
  if (!recipe.adapter.empty() && recipe.adapter_brings_all) {
    std::ranges::copy(declared_end_tokens(recipe.adapter), std::back_inserter(tokens));
  }
  if (!encoder) return tokens;
  const bool has_other_template =
      recipe.format.encoding.names_template() || !recipe.format.encoding.tokenizer_folder.empty();
  for (const std::optional<Token>& end :
       {encoder->end_token(), chat.end,
        has_other_template ? end_of_answers(*encoder) : std::nullopt}) {
    if (end) tokens.push_back(*end);
  }
  return tokens;
}

PromptSet PromptSet::read(Recipe recipe, const ModelFolder& source, const RecipeData& data) {
  if (data.chat.has_chats) recipe.format.encoding = data.chat.encoding;
  PromptSet all;
  const bool is_typed = recipe.chats || !recipe.typed_prompts.empty();
  const auto use_tokenizer = [&] {
    if (has_tokenizer(recipe.format.encoding.tokenizer_in(source.path)))
      all.encoder.emplace(source.path, recipe.format.encoding);
    if (is_typed) all.prompts = encode_typed(recipe, source, all);
    return wire::pack(all.prompts, end_tokens_of(recipe, source, data.chat, all.encoder));
  };
  const ReadingRanks& ranks =
      recipe.reading_ranks != nullptr ? *recipe.reading_ranks : ReadingRanks::alone();
  std::vector<Token> end_tokens;
  wire::unpack(ranks.from_first(use_tokenizer), all.prompts, end_tokens);
  if (!is_typed) {
    all.prompts = data.eval ? read_eval_prompts(recipe, source.path, source.model, *data.eval)
                            : read_prompts(recipe, source.path, source.model);
  }
  require_room_to_answer(all.prompts, recipe.seq_len);

  Index longest = recipe.chats ? recipe.seq_len : 0;
  for (const Prompt& prompt : all.prompts) longest = std::max(longest, std::ssize(prompt.ids));
  all.settings = {recipe.sampling,
                  recipe.most_new_tokens,
                  std::clamp<Index>(std::ssize(all.prompts), 1, recipe.generation_batch),
                  std::min(recipe.seq_len, longest + recipe.most_new_tokens),
                  static_cast<std::uint64_t>(recipe.seed),
                  std::move(end_tokens)};
  if (all.settings.batch * all.settings.max_length > std::numeric_limits<std::int32_t>::max()) {
    throw InputError("--generate-batch: expected a cache of under 2^31 tokens");
  }
  return all;
}

Prompt PromptSet::ask(Chat chat, const Recipe& recipe, Index vocabulary) const {
  const std::string question = chat.turns.back().content;
  require_utf8(question);
  if (!recipe.system.empty()) chat.turns.insert(chat.turns.begin(), {"system", recipe.system});
  Example asking = encoder.value().prompt(chat);
  const ExampleRules rules{vocabulary, recipe.seq_len, recipe.max_prompt_len};
  rules.shorten_prompt(asking);
  if (!asking.ids.empty() && std::ranges::max(asking.ids) >= vocabulary) {
    throw InputError(fmt::format("the tokenizer gives id {}, but the model has {} tokens",
                                 std::ranges::max(asking.ids), vocabulary));
  }
  return {std::move(asking.ids), question};
}

std::string PromptSet::fingerprint() const {
  const auto hash = [](const std::vector<Token>& ids) {
    return in_hex(checksum_of(
        std::string(reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(Token))));
  };
  std::string hashes = hash(settings.end_tokens);
  for (const Prompt& prompt : prompts) hashes += hash(prompt.ids);
  return hashes;
}

}  // namespace lockstep
