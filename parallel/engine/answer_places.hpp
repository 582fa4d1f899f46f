#pragma once

#include "model/core/random.hpp"
#include "parallel/engine/engine.hpp"
#include "parallel/engine/generation_settings.hpp"

namespace lockstep {

struct SampleRequest {
  std::vector<Token> prompt;
  Index answers;      ///< Several need an engine that was widened for sampling.
  std::uint64_t key;  ///< Of its draws.
  std::string name;   ///< For messages.
};

struct SampledAnswer {
  std::vector<Token> tokens;  ///< With the end token, if it is complete.
  /// By token: the model's at the temperature, and those with the teacher's share mixed in.
  std::vector<float> log_probabilities, drawn_log_probabilities;
  bool is_complete = false;  ///< It ended by itself, and not at a limit.

  bool operator==(const SampledAnswer&) const = default;
  void add(Token token, float log_probability, float drawn_log_probability) {
    tokens.push_back(token);
    log_probabilities.push_back(log_probability);
    drawn_log_probabilities.push_back(drawn_log_probability);
  }
};

/// Consecutive answers, counted over all requests.
struct AnswerPool {
  Index first;
  Index end;
};

/// One rank's answers on their way through the places of its cache. An answer that ends gives its
/// place to the next of its pool, and a prompt is computed once for the answers that follow it.
class AnswerPlaces {
 public:
  AnswerPlaces(Engine& engine, const Model& model, const GenerationSettings& settings,
               std::span<const SampleRequest> requests, const std::vector<AnswerPool>& pools,
               std::span<SampledAnswer> answers);

  bool goes_on() const;
  /// Calls `Engine::infer` once for each model, even if there is nothing left to do.
  void make_pass();
  void require_finite_logits() const;

 private:
  struct Sequence {
    const SampleRequest* request;
    SampledAnswer* answer;
    RandomStream draws;
    bool opens_pool;
    bool is_cached = false;  ///< All but its last token.

    Index length() const { return std::ssize(request->prompt) + std::ssize(answer->tokens); }
  };
  /// Of one row, or of all rows of a pass. The teacher's are empty unless it has a share.
  struct Logits {
    std::span<const float> own, teachers;

    Logits of_row(Index row, Index rows) const;
  };

  struct Softmaxes {
    Softmax own, teachers;
  };

  /// Null if the next answer must wait.
  std::optional<Sequence>* place_for_next();
  void start_answers();
  Logits infer(const MicroBatch* batch);
  Logits compute_whole(std::span<const Token> tokens, Index place);
  void compute_prompt_of_group();
  void compute_sequence(Index place);
  void compute_next_tokens();
  void add_row(MicroBatch& batch, std::span<const Token> tokens, Index place) const;
  /// Gives each of the places a token from its row of the logits.
  void extend(std::span<const std::int32_t> places, const Logits& logits);
  /// False if the logits are not finite.
  bool draw_token(std::optional<Sequence>& place, const Logits& logits, Softmaxes& next) const;

  Engine& engine_;
  const Model& model_;
  const GenerationSettings& settings_;
  std::deque<Sequence> waiting_;
  std::vector<std::optional<Sequence>> places_;
  /// The request whose prompt lies in the place after those, and the logits that follow it.
  const SampleRequest* kept_ = nullptr;
  std::vector<float> kept_logits_, kept_teachers_logits_;
  std::vector<Softmaxes> softmaxes_;  ///< One for each thread.
  bool has_failed_ = false;
  const SampleRequest* not_finite_ = nullptr;
};

}  // namespace lockstep
