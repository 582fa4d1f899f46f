#pragma once

#include "app/options/options.hpp"
#include "io/data/batch_cut.hpp"
#include "model/core/loss_scale.hpp"
#include "model/kernels/adamw.hpp"
#include "model/schedule.hpp"
#include "parallel/engine/update_rule.hpp"

namespace lockstep {

class Objective;

/// The tensors that weight decay applies to.
enum class Decayed { matrices, linear, weights, all };

/// The part of a recipe that says which steps are taken, and how each changes the weights.
struct TrainingRecipe {
  bool shuffle = false;
  Index seed = 0;
  Index global_batch = 0;
  // One of these two is 0.
  Index micro_batch = 1;
  Index micro_batch_tokens = 0;
  Index chunk_tokens = 0;
  Index steps = 0;  ///< 0 until it is resolved from `epochs` and the data.
  double epochs = 0;
  Schedule schedule;
  double warmup_ratio = 0;  ///< It becomes the schedule's steps of warm-up.
  double decay_ratio = 0;   ///< And this those of its cooldown.
  AdamWSettings adamw;
  MomentType moments = {};
  bool uses_muon = false;
  MuonSettings muon;  ///< Without what follows from the other options.
  std::optional<double> muon_peak_rate;
  Decayed decayed = {};
  ClipWarmup clip_warmup;
  double spike_factor = 0;  ///< Of the gradient norm's level, over which a step is skipped.
  DType precision = {};
  // Only fp16 uses these three.
  LossScaling loss_scaling;
  bool has_static_loss_scale = false;
  bool schedule_counts_updates = false;

  void declare_training(OptionList& list);
  void settle_training(const Options& options);
  /// Turns the shares of the run into steps, once those are known.
  void resolve_schedule();

  /// The one place where a recipe chooses its update.
  Optimization optimization() const;
  BatchLimit training_limit() const;
  BatchLimit evaluation_limit(const Objective& objective) const;
  /// The one that sets those limits, with its dashes.
  const char* micro_batch_option() const {
    return micro_batch_tokens > 0 ? "--micro-batch-tokens" : "--micro-batch";
  }
};

}  // namespace lockstep
