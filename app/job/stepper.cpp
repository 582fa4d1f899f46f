#include "app/job/stepper.hpp"

#include <fmt/core.h>

#include <utility>

#include "app/job/divergence.hpp"
#include "model/core/random.hpp"

namespace lockstep {
namespace {

/// A static loss scale cannot recover, so a run ends rather than skip more steps in a row.
constexpr Index most_static_overflows = 100;

}  // namespace

Stepper::Stepper(const Communicator& world, const Inputs& inputs, Engine& engine,
                 const Progress& origin)
    : world_(world),
      recipe_(inputs.recipe),
      model_(inputs.model),
      data_(inputs.data),
      engine_(engine),
      order_(data_.order(recipe_.global_batch, recipe_.shuffle, recipe_.seed)),
      step_(origin.step),
      levels_(origin.levels),
      guide_(world, inputs, engine) {
  order_.continue_from(step_, origin.data);
  if (recipe_.precision == DType::fp16) {
    loss_scale_ = origin.loss_scale.value_or(LossScale{recipe_.loss_scaling.initial});
    if (recipe_.has_static_loss_scale) loss_scale_->scale = recipe_.loss_scaling.initial;
  }
  read_next_rows();
}

void Stepper::read_next_rows() {
  try {
    world_.together([&] {
      const Region region("data");
      const auto start = std::chrono::steady_clock::now();
      const std::span<const Index> rows = order_.rows_of(step_ + 1);
      next_ = {data_.micro_batches(rows, recipe_.training_limit())};
      is_next_guided_ = !is_post_training(recipe_.task);
      next_examples_ = data_.examples_in(rows);
      for (MicroBatch& batch : next_.batches) {
        batch.dropout_key =
            RandomStream(recipe_.seed).branch(for_dropout).branch(step_ + 1).bits(0);
      }
      seconds_reading_ = seconds_since(start);
    });
  } catch (const AgreedError&) {
    next_ = {};
    next_failure_ = std::current_exception();
  }
}

std::span<const MicroBatch> Stepper::next_batches() {
  if (!is_next_guided_) next_ = guide_.prepare(data_, std::move(next_.batches), step_ + 1);
  is_next_guided_ = true;
  return next_.batches;
}

TakenStep Stepper::take_step(const std::function<void()>& after_previous,
                             const std::function<void()>& before_update) {
  // Guidance communicates and may sample, so no update can go on beside it.
  const bool waits_for_update = next_failure_ || is_post_training(recipe_.task);
  if (waits_for_update && engine_.updates_in_background()) after_previous();
  if (next_failure_) std::rethrow_exception(next_failure_);
  const Region region("step", static_cast<int>(step_ + 1));
  next_batches();
  ++step_;
  TakenStep taken = begin_step();
  make_early_updates(taken);
  compute(taken, [&] {
    if (!waits_for_update) after_previous();
  });
  before_update();
  next_.add_figures_to(taken.metrics);
  read_next_rows();
  taken.seconds_reading = seconds_reading_;
  update(taken);
  return taken;
}

void Stepper::compute(TakenStep& taken, const std::function<void()>& after_previous) {
  StepResult& result = taken;
  result = engine_.compute_gradients(taken.batches, loss_scale(), after_previous);
  taken.was_spike = result.gradient_norm > taken.settings.spike_norm;
}

void Stepper::update(const TakenStep& taken) {
  if (taken.allows_update() && !taken.was_spike) {
    engine_.apply_update(taken.settings.rate, taken.settings.clip_factor);
    has_updated_in_step_ = true;
  } else {
    engine_.discard_gradients();
  }
  record_outcome(taken);
}

void Stepper::make_early_updates(TakenStep& taken) {
  has_updated_in_step_ = false;
  for (Index left = recipe_.updates_per_sampling; left > 1; --left) {
    compute(taken, [] {});
    update(taken);
    engine_.digest();
    if (loss_scale_) taken.settings.loss_scale = loss_scale_->scale;
  }
}

TakenStep Stepper::begin_step() {
  TakenStep taken{{}, settings(), next_examples_};
  taken.levels_before = levels_;
  taken.batches = std::exchange(next_.batches, {});
  taken.samples = std::exchange(next_.samples, {});
  taken.reward_hash = next_.reward_hash;
  for (const MicroBatch& batch : taken.batches) {
    taken.tokens += batch.size().tokens;
    taken.operations +=
        model_.operations_of(batch) * static_cast<double>(recipe_.updates_per_sampling);
  }
  return taken;
}

void Stepper::record_outcome(const TakenStep& taken) {
  if (taken.targets == 0) return;
  if (taken.overflow) refuse_divergence(taken);
  advance_loss_scale(taken.overflow.has_value());
  if (taken.overflow) return;
  // A policy gradient's loss has no level, and a step whose rewards are all equal has no gradient.
  const bool follows_rewards = recipe_.task == Task::grpo || recipe_.post.is_minillm();
  if (follows_rewards && taken.gradient_norm == 0) return;
  levels_.loss.take(follows_rewards ? 0 : std::max(taken.loss, 0.0));
  levels_.gradient_norm.take(taken.gradient_norm);
}

void Stepper::advance_loss_scale(bool overflowed) {
  if (!loss_scale_) return;
  const LossScaling& rule = recipe_.loss_scaling;
  if (recipe_.has_static_loss_scale) {
    loss_scale_->overflows = overflowed ? loss_scale_->overflows + 1 : 0;
  } else {
    loss_scale_ = overflowed ? rule.after_overflow(*loss_scale_) : rule.after_update(*loss_scale_);
  }
}

StepSettings Stepper::settings() const {
  const Index place = recipe_.schedule_counts_updates
                          ? engine_.updates() / recipe_.updates_per_sampling + 1
                          : step_;
  const Index finished_epochs = order_.position_after(step_ - 1).epoch;
  StepSettings settings{recipe_.schedule.rate(step_, recipe_.steps, finished_epochs, step_ - place),
                        recipe_.clip_warmup.factor_at(step_)};
  if (loss_scale_) settings.loss_scale = loss_scale_->scale;
  if (recipe_.spike_factor > 0 && levels_.gradient_norm.is_settled()) {
    settings.spike_norm = recipe_.spike_factor * levels_.gradient_norm.mean;
  }
  return settings;
}

void Stepper::refuse_divergence(const TakenStep& taken) {
  std::string symptom = taken.overflow.value();
  if (loss_scale_ && recipe_.has_static_loss_scale) {
    const Index in_a_row = loss_scale_->overflows + 1;
    const bool ends_untrained = step_ == recipe_.steps && engine_.updates() == 0;
    if (in_a_row < most_static_overflows && !ends_untrained) return;
    symptom += fmt::format(
        ", in {} steps in a row at the static loss scale of {}; give a lower --loss-scale, or "
        "--loss-scaling dynamic",
        in_a_row, loss_scale_->scale);
  } else if (loss_scale_) {
    if (!recipe_.loss_scaling.is_exhausted(*loss_scale_)) return;
    symptom += fmt::format(
        ", with the loss scale at its floor of {}; the model may need --precision bf16 or fp32, or "
        "a lower --lr",
        loss_scale_->scale);
  }
  --step_;
  const Divergence found = diagnose(world_, engine_, data_, taken.batches, loss_scale(), symptom,
                                    !is_post_training(recipe_.task));
  // Weights between two updates of one step are those of no step.
  throw Divergence(found.what(), found.weights_are_sound && !has_updated_in_step_);
}

}  // namespace lockstep
