#include "parallel/engine/answer_places.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "model/core/team.hpp"

namespace lockstep {

AnswerPlaces::Logits AnswerPlaces::Logits::of_row(Index row, Index rows) const {
  const auto part = [&](std::span<const float> all) {
    return all.subspan(all.size() / rows * row, all.size() / rows);
  };
  return {part(own), part(teachers)};
}

AnswerPlaces::AnswerPlaces(Engine& engine, const Model& model, const GenerationSettings& settings,
                           std::span<const SampleRequest> requests,
                           const std::vector<AnswerPool>& pools, std::span<SampledAnswer> answers)
    : engine_(engine),
      model_(model),
      settings_(settings),
      places_(settings.batch),
      softmaxes_(compute_team().size()) {
  auto request = requests.begin();
  Index first_of_request = 0;
  for (const AnswerPool& pool : pools) {
    const std::size_t before = waiting_.size();
    for (Index number = pool.first; number < pool.end; ++number) {
      while (number >= first_of_request + request->answers) first_of_request += request++->answers;
      if (request->prompt.empty() || std::ssize(request->prompt) >= settings.max_length) continue;
      waiting_.push_back({&*request, &answers[number],
                          RandomStream(request->key).branch(number - first_of_request),
                          waiting_.size() == before});
    }
  }
}

bool AnswerPlaces::goes_on() const {
  const auto is_taken = [](const auto& place) { return place.has_value(); };
  return !has_failed_ && (!waiting_.empty() || std::ranges::any_of(places_, is_taken));
}

void AnswerPlaces::require_finite_logits() const {
  if (not_finite_ == nullptr) return;
  throw Error(fmt::format("the logits that follow {} are not finite", not_finite_->name),
              ExitCode::diverged);
}

std::optional<AnswerPlaces::Sequence>* AnswerPlaces::place_for_next() {
  const auto is_free = [](const auto& place) { return !place.has_value(); };
  if (waiting_.empty() || (waiting_.front().opens_pool && !std::ranges::all_of(places_, is_free)))
    return nullptr;
  const auto found = std::ranges::find_if(places_, is_free);
  return found == places_.end() ? nullptr : &*found;
}

void AnswerPlaces::start_answers() {
  while (std::optional<Sequence>* place = place_for_next()) {
    const SampleRequest& request = *waiting_.front().request;
    if (request.answers > 1 && kept_ != &request) return;
    *place = waiting_.front();
    waiting_.pop_front();
    if (request.answers == 1) continue;
    const auto number = static_cast<std::int32_t>(place - places_.data());
    engine_.copy_cache(settings_.batch, number, std::ssize(request.prompt));
    extend(std::array{number}, {kept_logits_, kept_teachers_logits_});
  }
}

// Whole rows go in one at a time, which bounds a pass's memory and keeps it from its neighbours.
void AnswerPlaces::make_pass() {
  start_answers();
  const auto uncached = std::ranges::find_if(
      places_, [](const auto& place) { return place.has_value() && !place->is_cached; });
  if (!goes_on()) {
    infer(nullptr);
  } else if (uncached != places_.end()) {
    compute_sequence(uncached - places_.begin());
  } else if (place_for_next() != nullptr) {
    compute_prompt_of_group();
  } else {
    compute_next_tokens();
  }
}

AnswerPlaces::Logits AnswerPlaces::infer(const MicroBatch* batch) {
  Logits logits{engine_.infer(batch), {}};
  if (settings_.teacher_mix > 0) logits.teachers = engine_.infer(batch, ModelRole::teacher);
  has_failed_ |= batch != nullptr &&
                 (logits.own.empty() || (settings_.teacher_mix > 0 && logits.teachers.empty()));
  return logits;
}

void AnswerPlaces::add_row(MicroBatch& batch, std::span<const Token> tokens, Index place) const {
  batch.add_tokens(tokens.data(), std::ssize(tokens), place);
  batch.target_positions.push_back(batch.row_starts.back() - 1);
  batch.target_tokens.push_back(0);
  batch.cache_starts.push_back(static_cast<std::int32_t>(place * settings_.max_length));
  batch.sequences.push_back(static_cast<std::int32_t>(place));
}

AnswerPlaces::Logits AnswerPlaces::compute_whole(std::span<const Token> tokens, Index place) {
  MicroBatch batch;
  add_row(batch, tokens, place);
  return infer(&batch);
}

void AnswerPlaces::compute_prompt_of_group() {
  kept_ = waiting_.front().request;
  const Logits logits = compute_whole(kept_->prompt, settings_.batch);
  kept_logits_.assign(logits.own.begin(), logits.own.end());
  kept_teachers_logits_.assign(logits.teachers.begin(), logits.teachers.end());
}

void AnswerPlaces::compute_sequence(Index place) {
  const Sequence& sequence = places_[place].value();
  std::vector<Token> tokens = sequence.request->prompt;
  std::ranges::copy(sequence.answer->tokens, std::back_inserter(tokens));
  extend(std::array{static_cast<std::int32_t>(place)}, compute_whole(tokens, place));
}

void AnswerPlaces::compute_next_tokens() {
  MicroBatch batch;
  for (Index place = 0; place < settings_.batch; ++place) {
    const std::optional<Sequence>& sequence = places_[place];
    if (!sequence && !settings_.has_fixed_passes) continue;
    add_row(batch, std::array{sequence ? sequence->answer->tokens.back() : 0}, place);
    batch.cached_lengths.push_back(sequence ? static_cast<std::int32_t>(sequence->length() - 1)
                                            : 0);
  }
  extend(batch.sequences, infer(&batch));
}

// With a large vocabulary, one thread would take longer than a GPU's pass.
void AnswerPlaces::extend(std::span<const std::int32_t> places, const Logits& logits) {
  if (has_failed_) return;
  const Index rows = std::ssize(places);
  const Index grain = ceil_div(rows, std::ssize(softmaxes_));
  std::vector<char> is_finite(rows);
  share_ranges(rows, grain, [&](Index first, Index end) {
    for (Index row = first; row < end; ++row) {
      std::optional<Sequence>& place = places_[places[row]];
      is_finite[row] = static_cast<char>(
          !place || draw_token(place, logits.of_row(row, rows), softmaxes_[first / grain]));
    }
  });
  const Index failed = std::ranges::find(is_finite, 0) - is_finite.begin();
  if (failed == rows) return;
  has_failed_ = true;
  not_finite_ = places_[places[failed]].value().request;
}

bool AnswerPlaces::draw_token(std::optional<Sequence>& place, const Logits& logits,
                              Softmaxes& next) const {
  Sequence& sequence = place.value();
  const Sampling& sampling = settings_.sampling;
  const double mix = settings_.teacher_mix;
  next.own.take(logits.own, sampling.temperature);
  if (mix > 0) next.teachers.take(logits.teachers, sampling.temperature);
  if (!next.own.is_finite() || !next.teachers.is_finite()) return false;

  SampledAnswer& answer = *sequence.answer;
  const double uniform = sequence.draws.uniform(answer.tokens.size());
  const Token token = uniform < mix ? sampling.choose(next.teachers, uniform / mix)
                                    : sampling.choose(next.own, (uniform - mix) / (1 - mix));
  const float own = next.own.log_probability(token);
  const auto mixed = [&] {
    return std::log((1 - mix) * next.own.probability(token) +
                    mix * next.teachers.probability(token));
  };
  answer.add(token, own, mix > 0 ? static_cast<float>(mixed()) : own);
  answer.is_complete = std::ranges::count(settings_.end_tokens, token) > 0;
  sequence.is_cached = !model_.restarts_at(sequence.length());
  if (answer.is_complete || std::ssize(answer.tokens) == settings_.most_new_tokens ||
      sequence.length() == settings_.max_length)
    place.reset();
  return true;
}

}  // namespace lockstep
