#pragma once

#include <string>

#include "app/recipe/data_recipe.hpp"
#include "app/recipe/generation_recipe.hpp"
#include "app/recipe/lora_recipe.hpp"
#include "app/recipe/model_recipe.hpp"
#include "io/text/json.hpp"
#include "model/core/loss_scale.hpp"
#include "model/core/tensor_spec.hpp"
#include "model/kernels/adamw.hpp"
#include "model/schedule.hpp"

namespace lockstep {

/// The tensors that weight decay applies to.
enum class Decayed { matrices, linear, weights, all };

/// What to compute. With one build on one kind of processor, it decides every bit of a run.
struct Recipe : ModelRecipe, LoraRecipe, DataRecipe, GenerationRecipe {
  bool shuffle = true;
  Index seed = 0;
  Index global_batch = 8;
  Index micro_batch = 1;
  Index steps = 0;  ///< 0 until it is resolved from `epochs` and the data.
  double epochs = 1;
  Schedule schedule;
  double warmup_ratio = 0;  ///< It becomes the schedule's steps of warm-up.
  AdamWSettings adamw;
  Decayed decayed = Decayed::matrices;
  ClipWarmup clip_warmup;
  double spike_factor = 0;  ///< Of the gradient norm's level, over which a step is skipped.
  DType precision = DType::fp32;

  // Only fp16 uses these three.
  LossScaling loss_scaling;
  bool has_static_loss_scale = false;
  bool schedule_counts_updates = false;

  static Recipe read(const Options& options, Command command);
  /// Settles what depends on the number of rows in the data.
  void resolve_length(Index rows);
  /// Marks the tensors that weight decay applies to.
  void choose_decayed(std::vector<TensorSpec>& tensors) const;

  /// Usable as `--config`, from any working directory.
  std::string to_yaml() const;
  /// The same names and values.
  Json to_json() const;
};

}  // namespace lockstep
