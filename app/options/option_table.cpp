#include "app/options/option_table.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "app/options/run_options.hpp"
#include "app/recipe/data_recipe.hpp"
#include "app/recipe/generation_recipe.hpp"
#include "app/recipe/model_recipe.hpp"

namespace lockstep {
namespace {

using enum Section;

constexpr auto table = std::to_array<OptionSpec>({
    {"adapter", "DIR", recipe, "A PEFT adapter to start from; its config gives the LoRA settings"},
    {"lora-rank", "N", recipe, "Freeze the model and train LoRA adapters of this rank (0: none)"},
    {"lora-alpha", "X", recipe, "An adapter's output is scaled by this over the rank (8)"},
    {"lora-dropout", "X", recipe, "Dropout on the adapters' inputs (0)"},
    {"lora-targets", "NAME,...", recipe,
     "The modules to adapt, such as q_proj,v_proj (all-linear)"},
    {"shuffle", "BOOL", recipe, "Shuffle the rows anew each epoch (true)"},
    {"seed", "N", recipe, "For the data order, random weights and dropout (0)"},
    {"global-batch", "N", recipe, "Rows per step, over all ranks (8)"},
    {"micro-batch", "N", recipe, "Rows per pass through the model (1)"},
    {"steps", "N", recipe, "Length of the run in steps"},
    {"epochs", "X", recipe, "Length of the run in passes over the data (1)"},
    {"lr", "X", recipe, "Peak learning rate (5e-5)"},
    {"lr-schedule", "NAME", recipe, "constant, linear, cosine or polynomial (constant)"},
    {"warmup-steps", "N", recipe, "Steps of warm-up (0)"},
    {"warmup-ratio", "X", recipe, "The same as a share of the run's steps, rounded up"},
    {"warmup-shape", "linear|log", recipe, "The curve of the warm-up (linear)"},
    {"warmup-from", "X", recipe, "The share of --lr at which it starts (0)"},
    {"lr-floor", "X", recipe, "The rate at which the decay ends (0; 1e-7 for polynomial)"},
    {"lr-epoch-factor", "X", recipe, "Each finished epoch multiplies the rate by this (1)"},
    {"schedule-timing", "NAME", recipe,
     "Place steps on the curve as transformers, deepspeed or olmo does (transformers)"},
    {"beta1", "X", recipe, "AdamW's first-moment decay (0.9)"},
    {"beta2", "X", recipe, "AdamW's second-moment decay (0.999)"},
    {"eps", "X", recipe, "AdamW's epsilon (1e-8)"},
    {"weight-decay", "X", recipe, "Decoupled decay (0)"},
    {"weight-decay-on", "NAME", recipe,
     "matrices, linear (no embeddings), weights (all but biases) or all (matrices)"},
    {"clip-norm", "X", recipe, "Limit on the global gradient norm; 0 is off (1)"},
    {"clip-warmup-steps", "N", recipe, "First steps that have another limit on the norm (0)"},
    {"clip-warmup-factor", "X", recipe, "Their limit, as a multiple of --clip-norm"},
    {"skip-spikes", "X", recipe,
     "Skip an update whose gradient norm is over X times its recent level (0: none)"},
    {"precision", "fp32|bf16|fp16", recipe,
     "Of matrix products; master weights are fp32 (fp32; bf16 on a GPU, fp16 on a V100)"},
    {"loss-scale", "X", recipe, "For fp16: the first loss scale (65536)"},
    {"loss-scaling", "dynamic|static", recipe, "Whether overflows change that scale (dynamic)"},
    {"loss-scale-window", "N", recipe, "Clean steps in a row that double it; 0 is never (1000)"},
    {"loss-scale-hysteresis", "N", recipe, "From this overflow on, each one halves it (2)"},
    {"loss-scale-floor", "X", recipe, "Its least value, where overflows end the run (1)"},
    {"schedule-counts", "updates|steps", recipe,
     "For fp16: with updates, a skipped step holds the schedule back (updates)"},

    {"device", "cpu|cuda", layout, "Must be what this build is for, except in a plan"},
    {"allow-mixed-processors", "BOOL", layout,
     "Run on GPUs or CPUs of several kinds; bits then follow the layout"},
    {"threads", "N", layout, "Per rank (its share of its CPU affinity)"},
    {"zero", "0|1|2|3", layout, "Shard nothing, optimizer state, also gradients, also weights"},
    {"shard-size", "N", layout, "Ranks that share one copy of the state (all, if --zero is given)"},
    {"recompute", "none|full", layout, "Repeat each layer's forward pass to save memory"},
    {"wave", "N", layout, "Micro-batches that go through each layer together"},
    {"offload-optimizer", "none|host|disk", layout, "Where optimizer state and gradients live"},
    {"offload-params", "none|host|disk", layout, "Where weights live between their uses"},
    {"offload-activations", "none|host|disk", layout, "Where activations await the backward pass"},
    {"offload-dir", "DIR", layout, "Node-local scratch for disk ($TMPDIR or /tmp)"},
    {"device-memory", "SIZE", layout, "Budget per rank, such as 40G (what the GPU has free)"},
    {"host-memory", "SIZE", layout, "Budget per rank for all of its RAM (its share of the job's)"},
    {"save-buffer", "SIZE", layout,
     "Host memory for saving (16M; on a GPU, up to a whole snapshot)"},
    {"compute-rate", "X", layout, "A rank's TFLOP/s in the layers; rates guide choices and plans"},
    {"memory-rate", "X", layout, "A rank's GB/s in the device's memory, read plus written"},
    {"copy-rate", "X", layout, "A rank's GB/s between device and host, each way"},
    {"local-link-rate", "X", layout, "A rank's GB/s to the ranks of its own node"},
    {"link-rate", "X", layout, "A rank's GB/s to other nodes"},
    {"disk-rate", "X", layout, "A rank's GB/s in --offload-dir, read plus written"},
    {"hang-timeout", "DURATION", layout, "End the job when a collective takes this long (30m)"},
    {"progress", "BOOL", layout, "Show a bar with loss, speed and time left (on a terminal)"},
    {"stress-seed", "N", layout, "Delay transfers at random and fill free buffers with NaN"},

    {"verify-steps", "N", verifying, "Steps to compare (3)"},
    {"replay", "PATH", verifying,
     "Go on from a run's checkpoint instead, and compare with that run's log"},

    {"ranks", "N", planning, "Ranks of the job (1)"},
    {"ranks-per-node", "N", planning,
     "Ranks that share a node like this one (as many as it has cores)"},
    {"json", "", planning, "Print one JSON object"},

    {"merge", "", exporting, "Add a LoRA adapter into its base model, or into --model"},
    {"max-file-size", "SIZE", exporting, "Start another file of weights beyond this size (5G)"},
});

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> costs(to.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = costs[0]++;
    for (std::size_t i = 1; i <= to.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = costs[i];
      costs[i] = std::min({replaced, costs[i] + 1, costs[i - 1] + 1});
    }
  }
  return costs.back();
}

}  // namespace

std::span<const OptionSpec> option_table() {
  static const std::vector<OptionSpec> all = [] {
    std::vector<OptionSpec> joined;
    for (const auto part : {model_options(), data_options(), generation_options(), run_options(),
                            std::span<const OptionSpec>(table)}) {
      joined.insert(joined.end(), part.begin(), part.end());
    }
    return joined;
  }();
  return all;
}

const OptionSpec* find_option(std::string_view name) {
  const auto found = std::ranges::find(option_table(), name, &OptionSpec::name);
  return found == option_table().end() ? nullptr : &*found;
}

std::string_view nearest(std::string_view typed, std::span<const std::string_view> names) {
  return *std::ranges::min_element(
      names, {}, [&](std::string_view name) { return edit_distance(typed, name); });
}

std::string_view nearest_option(std::string_view typed) {
  // What other trainers call these options is nowhere near in spelling.
  for (const auto& [theirs, ours] : {std::pair{"learning-rate", "lr"},
                                     {"batch-size", "global-batch"},
                                     {"max-length", "seq-len"},
                                     {"output-dir", "out"},
                                     {"save-steps", "save-every"},
                                     {"save-total-limit", "keep"},
                                     {"min-lr", "lr-floor"},
                                     {"metric-for-best-model", "keep-best"}}) {
    if (typed == theirs) return ours;
  }
  std::vector<std::string_view> names{"config", "help"};
  for (const OptionSpec& option : option_table()) names.emplace_back(option.name);
  return nearest(typed, names);
}

}  // namespace lockstep
