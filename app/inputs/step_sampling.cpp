#include "app/inputs/step_sampling.hpp"

#include <fmt/core.h>

#include <limits>

#include "io/examples/wire.hpp"

namespace lockstep {
namespace {

void read_tokenizer(const Recipe& recipe, const ModelFolder& source, const ChatTokens& chat,
                    StepSampling& sampling) {
  const EncoderSettings& encoding = chat.has_chats ? chat.encoding : recipe.format.encoding;
  const auto use_tokenizer = [&] {
    if (has_tokenizer(encoding.tokenizer_in(source.path)))
      sampling.encoder.emplace(source.path, encoding);
    return wire::pack(end_tokens_of(recipe, source, chat, sampling.encoder));
  };
  const ReadingRanks& ranks =
      recipe.reading_ranks != nullptr ? *recipe.reading_ranks : ReadingRanks::alone();
  wire::unpack(ranks.from_first(use_tokenizer), sampling.settings.end_tokens);
}

}  // namespace

StepSampling StepSampling::of(const Recipe& recipe, const ModelFolder& source,
                              const RecipeData* data) {
  StepSampling sampling;
  sampling.longest_prompt = data == nullptr ? recipe.seq_len : data->train.counts().longest_row;
  if (data != nullptr && data->eval)
    sampling.longest_prompt = std::max(sampling.longest_prompt, data->eval->counts().longest_row);
  sampling.answers = recipe.global_batch * recipe.group_size;
  sampling.limit = recipe.micro_batch_tokens > 0
                       ? BatchLimit::in_tokens(recipe.micro_batch_tokens, sampling.answers)
                       : BatchLimit(std::min(recipe.micro_batch, sampling.answers));
  GenerationSettings& settings = sampling.settings;
  settings = {recipe.sampling, recipe.most_new_tokens,
              std::min(recipe.generation_batch, sampling.answers),
              std::min(recipe.seq_len, sampling.longest_prompt + recipe.most_new_tokens),
              static_cast<std::uint64_t>(recipe.seed)};
  settings.teacher_mix = recipe.teacher_mix;
  sampling.longest_prompt = std::min(sampling.longest_prompt, settings.max_length - 1);

  constexpr Index most_tokens = std::numeric_limits<std::int32_t>::max();
  if ((settings.batch + 1) * settings.max_length > most_tokens)
    throw InputError("--generate-batch: expected a cache of under 2^31 tokens");
  if (sampling.answers * settings.max_length > most_tokens) {
    throw InputError(fmt::format(
        "--global-batch: expected a step of under 2^31 tokens, found {} answers of up to {}",
        sampling.answers, settings.max_length));
  }
  if (data != nullptr) read_tokenizer(recipe, source, data->chat, sampling);
  return sampling;
}

BatchSize StepSampling::largest_batch() const {
  const Index longest = settings.max_length;
  const Index most = limit.rows * longest;
  const Index tokens = limit.tokens > 0 ? std::clamp(limit.tokens, longest, most) : most;
  return {std::min(limit.rows, tokens), tokens, longest};
}

}  // namespace lockstep
