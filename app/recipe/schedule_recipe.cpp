#include "app/recipe/schedule_recipe.hpp"

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

std::vector<std::string> decay_names() { return {"constant", "linear", "cosine", "polynomial"}; }
std::vector<std::string> rise_names() { return {"linear", "log"}; }
std::vector<std::string> timing_names() { return {"transformers", "deepspeed", "olmo"}; }

}  // namespace

Schedule read_schedule(const Options& options) {
  Schedule schedule{options.real("lr", Range::not_negative, 5e-5),
                    static_cast<Decay>(options.choice("lr-schedule", decay_names())),
                    options.integer("warmup-steps", 0, Schedule::most_steps, 0)};
  if (options.has("lr-floor") && schedule.decay != Decay::constant) {
    schedule.floor = options.real("lr-floor", Range::not_negative, 0);
    if (schedule.end() > schedule.peak) options.reject("lr-floor", "at most --lr");
  } else if (options.on_command_line("lr-floor")) {
    throw InputError("--lr-floor needs an --lr-schedule that decays");
  } else if (schedule.decay == Decay::polynomial && schedule.peak <= schedule.end()) {
    options.reject("lr", "a rate above 1e-7, where the polynomial schedule ends");
  }
  schedule.rise = static_cast<Rise>(options.choice("warmup-shape", rise_names()));
  schedule.start_share = options.real("warmup-from", Range::not_negative, 0);
  if (schedule.start_share > 1) options.reject("warmup-from", "a share of --lr, from 0 to 1");
  schedule.timing = static_cast<ScheduleTiming>(options.choice("schedule-timing", timing_names()));
  schedule.epoch_factor = options.real("lr-epoch-factor", Range::positive, 1);
  if (schedule.epoch_factor > 1) options.reject("lr-epoch-factor", "at most 1");
  return schedule;
}

void write_schedule(const Schedule& schedule, RecipeWriter& writer) {
  writer.put("lr", schedule.peak);
  writer.put("lr-schedule", decay_names()[static_cast<int>(schedule.decay)]);
  writer.put("warmup-steps", schedule.warmup_steps);
  if (schedule.floor) writer.put("lr-floor", *schedule.floor);
  if (schedule.rise != Rise::linear) {
    writer.put("warmup-shape", rise_names()[static_cast<int>(schedule.rise)]);
  }
  if (schedule.start_share > 0) writer.put("warmup-from", schedule.start_share);
  if (schedule.timing != ScheduleTiming::transformers) {
    writer.put("schedule-timing", timing_names()[static_cast<int>(schedule.timing)]);
  }
  if (schedule.epoch_factor < 1) writer.put("lr-epoch-factor", schedule.epoch_factor);
}

}  // namespace lockstep
