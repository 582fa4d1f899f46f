#include "app/recipe/training_recipe.hpp"

#include <algorithm>
#include <limits>

#include "model/objectives/objective.hpp"
#include "parallel/engine/adamw_rule.hpp"

namespace lockstep {
namespace {

constexpr Index most_steps = Schedule::most_steps;

void declare_steps(OptionList& list, TrainingRecipe& recipe) {
  using namespace value_types;
  const ValueType<Index> rows = whole(1, Index{1} << 24);
  list.add("shuffle", recipe.shuffle, boolean(), "Shuffle the rows anew each epoch")
      .by_default("true");
  list.add("seed", recipe.seed, whole(0, std::numeric_limits<Index>::max()),
           "For the data order, random weights, dropout and sampling")
      .by_default("0");
  list.add("global-batch", recipe.global_batch, rows, "Rows per step, over all ranks")
      .by_default("8");
  list.add("micro-batch", recipe.micro_batch, rows, "Rows per pass through the model (1)")
      .recorded_if(recipe.micro_batch > 0);
  list.add("micro-batch-tokens", recipe.micro_batch_tokens, whole(1, Index{1} << 30),
           "In its place: fill each pass with a step's rows up to N tokens (2048 for grpo)")
      .recorded_if(recipe.micro_batch_tokens > 0);
  list.add("chunk-tokens", recipe.chunk_tokens, whole(0, Index{1} << 30),
           "Cut each pass into chunks of N tokens, for long rows and --row-ranks; 0 is off")
      .by_default("0")
      .omitted_at_default();
  list.add("steps", recipe.steps, whole(1, most_steps), "Length of the run in steps");
  list.add("epochs", recipe.epochs, real(Range::positive, 0, 1e6, "at most a million"),
           "Length of the run in passes over the data; in a mixture, a pass draws as many rows as "
           "its sources have")
      .by_default("1")
      .recorded_if(false);  // It ends up in --steps.
}

void declare_cooldown(OptionList& list, TrainingRecipe& recipe) {
  using namespace value_types;
  using Shape = Cooldown::Shape;
  Cooldown& cooldown = recipe.schedule.cooldown;
  list.add("decay-steps", cooldown.steps, whole(0, most_steps),
           "The last steps, in which the rate falls from where it is to --lr-floor")
      .recorded_if(cooldown.steps > 0 || recipe.schedule.decay == Decay::wsd);
  list.add("decay-ratio", recipe.decay_ratio,
           real(Range::not_negative, 0, 1, "a number from 0 to 1"),
           "The same as a share of the run's steps, rounded up (0.1 for wsd)")
      .recorded_if(false);  // It ends up in --decay-steps.
  list.add("decay-shape", cooldown.shape,
           choice<Shape>({{"cosine", Shape::cosine},
                          {"linear", Shape::linear},
                          {"1-sqrt", Shape::one_minus_sqrt}}),
           "The curve of those steps")
      .by_default("cosine")
      .recorded_if(cooldown.steps > 0);
}

void declare_schedule(OptionList& list, TrainingRecipe& recipe) {
  using namespace value_types;
  Schedule& schedule = recipe.schedule;
  list.add("lr", schedule.peak, real(Range::not_negative),
           "Peak learning rate; 1e-6 for dpo and grpo, 1e-4 for reward")
      .by_default("5e-5");
  list.add("lr-schedule", schedule.decay,
           choice<Decay>({{"constant", Decay::constant},
                          {"linear", Decay::linear},
                          {"cosine", Decay::cosine},
                          {"polynomial", Decay::polynomial},
                          {"wsd", Decay::wsd},
                          {"inverse-sqrt", Decay::inverse_sqrt}}),
           "constant, linear, cosine, polynomial, wsd or inverse-sqrt")
      .by_default("constant");
  list.add("warmup-steps", schedule.warmup_steps, whole(0, most_steps), "Steps of warm-up")
      .by_default("0");
  list.add("warmup-ratio", recipe.warmup_ratio,
           real(Range::not_negative, 0, 1, "a number from 0 to 1"),
           "The same as a share of the run's steps, rounded up")
      .recorded_if(false);  // It ends up in --warmup-steps.
  list.add("lr-floor", schedule.floor, real(Range::not_negative),
           "The rate at which the decay ends (0; 1e-7 for polynomial)");
  declare_cooldown(list, recipe);
  list.add(
      "lr-timescale", schedule.timescale, whole(1, most_steps),
      "For inverse-sqrt: the steps in which the rate's square halves (the warm-up's, or 10000)");
  list.add("schedule-steps", schedule.span, whole(1, most_steps),
           "Draw a linear, cosine or polynomial curve over this many steps (the run's)");
  list.add("warmup-shape", schedule.rise,
           choice<Rise>({{"linear", Rise::linear}, {"log", Rise::logarithmic}}),
           "The curve of the warm-up")
      .by_default("linear")
      .omitted_at_default();
  list.add("warmup-from", schedule.start_share,
           real(Range::not_negative, 0, 1, "a share of --lr, from 0 to 1"),
           "The share of --lr at which it starts; for wsd, that of --lr-floor")
      .by_default("0")
      .omitted_at_default(schedule.decay != Decay::wsd);
  list.add("schedule-timing", schedule.timing,
           choice<ScheduleTiming>({{"transformers", ScheduleTiming::transformers},
                                   {"deepspeed", ScheduleTiming::deepspeed},
                                   {"olmo", ScheduleTiming::olmo}}),
           "Place steps on the curve as transformers, deepspeed or olmo does")
      .by_default("transformers")
      .omitted_at_default();
  list.add("lr-epoch-factor", schedule.epoch_factor, real(Range::positive, 0, 1, "at most 1"),
           "Each finished epoch multiplies the rate by this")
      .by_default("1")
      .omitted_at_default();
}

double parse_spike_factor(const TypedValue& typed) {
  const double factor = value_types::real(Range::not_negative).parse(typed);
  if (factor > 0 && factor <= 1) typed.reject("a factor above 1, or 0 to skip nothing");
  return factor;
}

void declare_optimizer(OptionList& list, TrainingRecipe& recipe) {
  using namespace value_types;
  list.add("optimizer", recipe.uses_muon, choice<bool>({{"adamw", false}, {"muon", true}}),
           "muon trains the layers' matrices, and leaves the rest to AdamW")
      .by_default("adamw")
      .omitted_at_default();
  list.add(
          "moments", recipe.moments,
          choice<MomentType>(
              {{"fp32", MomentType::fp32}, {"bf16", MomentType::bf16}, {"int8", MomentType::int8}}),
          "How the optimizer's state is stored")
      .by_default("fp32")
      .omitted_at_default();
  list.add("muon-momentum", recipe.muon.momentum, real(Range::fraction), "Muon's momentum")
      .by_default("0.95")
      .recorded_if(recipe.uses_muon);
  list.add("muon-scaling", recipe.muon.matches_adamw,
           choice<bool>({{"match-rms-adamw", true}, {"original", false}}),
           "Whether Muon's updates have the size of AdamW's, so that one rate suits both")
      .by_default("match-rms-adamw")
      .recorded_if(recipe.uses_muon);
  list.add("muon-lr", recipe.muon_peak_rate, real(Range::not_negative),
           "Muon's own peak learning rate (--lr)")
      .recorded_if(recipe.uses_muon);
}

void declare_update(OptionList& list, TrainingRecipe& recipe) {
  using namespace value_types;
  AdamWSettings& adamw = recipe.adamw;
  const ValueType<double> amount = real(Range::not_negative);
  list.add("beta1", adamw.beta1, real(Range::fraction), "AdamW's first-moment decay")
      .by_default("0.9");
  list.add("beta2", adamw.beta2, real(Range::fraction), "AdamW's second-moment decay")
      .by_default("0.999");
  list.add("eps", adamw.epsilon, real(Range::positive), "AdamW's epsilon").by_default("1e-8");
  list.add("weight-decay", adamw.weight_decay, amount, "Decoupled decay").by_default("0");
  list.add("weight-decay-on", recipe.decayed,
           choice<Decayed>({{"matrices", Decayed::matrices},
                            {"linear", Decayed::linear},
                            {"weights", Decayed::weights},
                            {"all", Decayed::all}}),
           "matrices, linear (no embeddings), weights (all but biases) or all")
      .by_default("matrices")
      .omitted_at_default();
  list.add("clip-norm", adamw.clip_norm, amount, "Limit on the global gradient norm; 0 is off")
      .by_default("1");
  list.add("clip-warmup-steps", recipe.clip_warmup.steps, whole(0, most_steps),
           "First steps that have another limit on the norm")
      .by_default("0")
      .omitted_at_default();
  list.add("clip-warmup-factor", recipe.clip_warmup.factor, real(Range::positive),
           "Their limit, as a multiple of --clip-norm")
      .recorded_if(recipe.clip_warmup.steps > 0);
  list.add("skip-spikes", recipe.spike_factor,
           ValueType<double>{"X", parse_spike_factor, amount.to_yaml},
           "Skip an update whose gradient norm is over X times its recent level; 0 skips none")
      .by_default("0")
      .omitted_at_default();
}

void declare_precision(OptionList& list, TrainingRecipe& recipe) {
  using namespace value_types;
  LossScaling& scaling = recipe.loss_scaling;
  const bool scales = recipe.precision == DType::fp16;
  const bool scale_changes = scales && !recipe.has_static_loss_scale;
  const ValueType<double> scale = real(Range::positive, 1 / LossScaling::ceiling,
                                       LossScaling::ceiling, "at least 2^-64 and at most 2^64");
  list.add("precision", recipe.precision, float_type(),
           "Of matrix products; master weights are fp32 (fp32; bf16 on a GPU, fp16 on a V100)");
  list.add("loss-scale", scaling.initial, scale, "For fp16: the first loss scale")
      .by_default("65536")
      .recorded_if(scales);
  list.add("loss-scaling", recipe.has_static_loss_scale,
           choice<bool>({{"dynamic", false}, {"static", true}}),
           "Whether overflows change that scale")
      .by_default("dynamic")
      .recorded_if(scales)
      .omitted_at_default();
  list.add("loss-scale-window", scaling.window, whole(0, most_steps),
           "Clean steps in a row that double it; 0 is never")
      .by_default("1000")
      .recorded_if(scale_changes);
  list.add("loss-scale-hysteresis", scaling.hysteresis, whole(1, most_steps),
           "From this overflow on, each one halves it")
      .by_default("2")
      .recorded_if(scale_changes);
  list.add("loss-scale-floor", scaling.floor, scale, "Its least value, where overflows end the run")
      .by_default("1")
      .recorded_if(scale_changes);
  list.add("schedule-counts", recipe.schedule_counts_updates,
           choice<bool>({{"updates", true}, {"steps", false}}),
           "For fp16: with updates, a skipped step holds the schedule back")
      .by_default("updates")
      .recorded_if(scales)
      .formerly("steps", "loss-scale");
}

}  // namespace

void TrainingRecipe::declare_training(OptionList& list) {
  list.start(Section::steps);
  declare_steps(list, *this);
  list.start(Section::schedule);
  declare_schedule(list, *this);
  list.start(Section::optimizer);
  declare_optimizer(list, *this);
  declare_update(list, *this);
  list.start(Section::precision);
  declare_precision(list, *this);
}

Optimization TrainingRecipe::optimization() const {
  const MomentStorage storage{moments, static_cast<std::uint64_t>(seed)};
  Optimization chosen = adamw_optimization(adamw, storage);
  if (!uses_muon) return chosen;
  MuonSettings& settings = chosen.muon.emplace(muon);
  if (muon_peak_rate) settings.rate_factor = *muon_peak_rate / schedule.peak;
  settings.weight_decay = adamw.weight_decay;
  settings.storage = storage;
  return chosen;
}

BatchLimit TrainingRecipe::training_limit() const {
  if (micro_batch_tokens > 0) return BatchLimit::of_step(micro_batch_tokens, global_batch);
  return std::min(micro_batch, global_batch);
}

BatchLimit TrainingRecipe::evaluation_limit(const Objective& objective) const {
  if (micro_batch_tokens == 0) return objective.scored_rows(micro_batch);
  return BatchLimit::in_tokens(micro_batch_tokens, objective.scored_rows(micro_batch_tokens));
}

}  // namespace lockstep
