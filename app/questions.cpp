#include "app/questions.hpp"

#include <fmt/core.h>

#include "io/checkpoint/manifest.hpp"
#include "io/text.hpp"

namespace lockstep {
namespace {

/// As in transformers, `generation_config.json` wins over `config.json`. The tokenizer's own end
/// token counts too, since training puts it after every answer.
std::vector<Token> read_end_tokens(const ModelFolder& source,
                                   const std::optional<TextEncoder>& encoder) {
  Path path = source.path / "generation_config.json";
  Json ids = is_present(path) ? read_json_object(path).value("eos_token_id", Json()) : Json();
  if (ids.is_null()) {
    path = source.path / "config.json";
    ids = source.config.value("eos_token_id", Json());
  }
  std::vector<Token> tokens;
  reading_json(path, [&] {
    for (const Json& id : ids) tokens.push_back(id.get<Token>());
  });
  if (encoder && encoder->end_token()) tokens.push_back(*encoder->end_token());
  return tokens;
}

std::vector<Prompt> encode_typed(const Recipe& recipe, const ModelFolder& source,
                                 const std::optional<TextEncoder>& encoder) {
  if (!encoder)
    throw InputError(fmt::format("--prompt: {} has no tokenizer", source.path.string()));
  std::vector<Prompt> prompts;
  for (const std::string& text : recipe.typed_prompts) {
    in_context("--prompt", [&] { require_utf8(text); });
    const Message question{"user", text};
    const Prompt& prompt = prompts.emplace_back(Prompt{encoder->prompt({&question, 1}), text});
    if (!prompt.ids.empty() && std::ranges::max(prompt.ids) >= source.model.vocabulary) {
      throw InputError(
          fmt::format("--prompt: the tokenizer gives id {}, but the model has {} tokens",
                      std::ranges::max(prompt.ids), source.model.vocabulary));
    }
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

Questions Questions::read(const Recipe& recipe, const ModelFolder& source, const RecipeData& data) {
  Questions all;
  if (has_tokenizer(source.path)) {
    all.encoder.emplace(source.path, recipe.format.chat_template,
                        recipe.format.parses_special_tokens);
  }
  if (!recipe.typed_prompts.empty()) {
    all.prompts = encode_typed(recipe, source, all.encoder);
  } else {
    all.prompts = data.eval ? read_eval_prompts(recipe, source.path, source.model, *data.eval)
                            : read_prompts(recipe, source.path, source.model);
  }
  require_room_to_answer(all.prompts, recipe.seq_len);

  Index longest = 0;
  for (const Prompt& prompt : all.prompts) longest = std::max(longest, std::ssize(prompt.ids));
  all.settings = {recipe.sampling,
                  recipe.most_new_tokens,
                  std::clamp<Index>(std::ssize(all.prompts), 1, recipe.generation_batch),
                  std::min(recipe.seq_len, longest + recipe.most_new_tokens),
                  static_cast<std::uint64_t>(recipe.seed),
                  read_end_tokens(source, all.encoder)};
  if (all.settings.batch * all.settings.max_length > std::numeric_limits<std::int32_t>::max()) {
    throw InputError("--generate-batch: expected a cache of under 2^31 tokens");
  }
  return all;
}

std::string Questions::fingerprint() const {
  const auto hash = [](const std::vector<Token>& ids) {
    return in_hex(checksum_of(
        std::string(reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(Token))));
  };
  std::string hashes = hash(settings.end_tokens);
  for (const Prompt& prompt : prompts) hashes += hash(prompt.ids);
  return hashes;
}

}  // namespace lockstep
