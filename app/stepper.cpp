#include "app/stepper.hpp"

#include <fmt/core.h>

#include <utility>

#include "model/core/random.hpp"

namespace lockstep {

Stepper::Stepper(const Communicator& world, const Inputs& inputs, Engine& engine,
                 const Progress& origin)
    : world_(world),
      recipe_(inputs.recipe),
      data_(inputs.data),
      engine_(engine),
      order_(data_.order(recipe_.global_batch, recipe_.shuffle, recipe_.seed)),
      step_(origin.step) {
  order_.continue_from(step_, origin.data);
  if (recipe_.precision == DType::fp16) {
    loss_scale_ = origin.loss_scale.value_or(LossScale{recipe_.loss_scaling.initial});
  }
  read_next_rows();
}

void Stepper::read_next_rows() {
  try {
    world_.together([&] {
      const std::span<const Index> rows = order_.rows_of(step_ + 1);
      next_batches_ = data_.micro_batches(rows, recipe_.micro_batch);
      next_examples_ = data_.examples_in(rows);
    });
  } catch (const AgreedError&) {
    next_failure_ = std::current_exception();
  }
}

TakenStep Stepper::take_step(const std::function<void()>& after_previous,
                             const std::function<void()>& before_update) {
  if (next_failure_) {
    if (engine_.updates_in_background()) after_previous();
    std::rethrow_exception(next_failure_);
  }
  ++step_;
  std::vector<MicroBatch> batches = std::exchange(next_batches_, {});
  const Index examples = next_examples_;
  Index tokens = 0;
  for (MicroBatch& batch : batches) {
    batch.dropout_key = RandomStream(recipe_.seed).branch(for_dropout).branch(step_).bits(0);
    tokens += batch.size().tokens;
  }
  StepSettings settings{recipe_.schedule.rate(step_, recipe_.steps),
                        recipe_.clip_warmup.factor_at(step_)};
  if (loss_scale_) settings.loss_scale = loss_scale_->scale;
  const StepResult result = engine_.train_step(batches, settings, after_previous, [&] {
    before_update();
    read_next_rows();
  });
  adjust_loss_scale(result);
  return {result, settings, examples, tokens};
}

void Stepper::adjust_loss_scale(const StepResult& result) {
  if (!loss_scale_ || result.targets == 0) return;
  const LossScaling& rule = recipe_.loss_scaling;
  if (result.overflow && rule.is_exhausted(*loss_scale_)) {
    throw AgreedError(fmt::format("{}, with the loss scale at its floor of {}; the model may need "
                                  "--precision bf16 or fp32, or a lower --lr",
                                  *result.overflow, loss_scale_->scale),
                      ExitCode::diverged);
  }
  loss_scale_ =
      result.overflow ? rule.after_overflow(*loss_scale_) : rule.after_update(*loss_scale_);
}

}  // namespace lockstep
