#include "app/options/foreign_names.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <boost/algorithm/string/replace.hpp>

#include <algorithm>
#include <charconv>

#include "io/text/text.hpp"

namespace lockstep {
namespace {

/// What transformers, TRL, LLaMA-Factory, axolotl or Megatron-LM call one of our options.
struct ForeignName {
  std::string_view theirs;  ///< With commas between them.
  std::string_view ours;    ///< With a value if theirs is a switch. Empty if none is needed.
  std::string_view remark = {};
};

constexpr std::string_view rows_per_device = "per-device-train-batch-size,micro-batch-size";
constexpr std::string_view accumulation = "gradient-accumulation-steps";

constexpr auto foreign_names = std::to_array<ForeignName>({
    {"model-name-or-path,model-name,base-model", "model"},
    {"train-file,data-path", "data"},
    {"dataset,datasets,dataset-name", "",
     "--data takes files, or OWNER/NAME from the Hugging Face cache"},
    {"stage,rl", "", "fine-tuning is the default, and --task names the others"},
    {"eval-dataset,validation-file", "eval-data"},
    {"val-size,val-set-size", "eval-fraction", "a share of the data, and not a count"},
    {"output-dir,save-dir", "out"},
    {"learning-rate", "lr"},
    {"lr-scheduler-type,lr-scheduler,lr-decay-style", "lr-schedule"},
    {"min-lr", "lr-floor"},
    {"lr-warmup-iters", "warmup-steps"},
    {"num-decay-steps,lr-wsd-decay-iters", "decay-steps"},
    {"num-train-epochs,num-epochs", "epochs"},
    {"max-steps,train-iters", "steps"},
    {rows_per_device, "micro-batch"},
    {accumulation, ""},
    {"per-device-eval-batch-size", "", "evaluation follows --micro-batch"},
    {"batch-size,global-batch-size,train-batch-size", "global-batch",
     "the rows of a step over all ranks"},
    {"max-length,max-seq-length,cutoff-len,sequence-len,seq-length,block-size", "seq-len"},
    {"max-prompt-length", "max-prompt-len"},
    {"max-completion-length", "max-new-tokens"},
    {"num-generations", "group-size"},
    {"max-samples,max-train-samples", "max-examples"},
    {"dataset-text-field", "text-field"},
    {"chat-template", "template"},
    {"packing,sample-packing,neat-packing", "pack true"},
    {"bf16", "precision bf16"},
    {"fp16", "precision fp16"},
    {"max-grad-norm,clip-grad", "clip-norm"},
    {"adam-beta1", "beta1"},
    {"adam-beta2", "beta2"},
    {"adam-epsilon,adam-eps", "eps"},
    {"optim", "", "AdamW is the default; see --optimizer and --moments"},
    {"lora-r", "lora-rank"},
    {"lora-target,lora-target-modules,target-modules", "lora-targets", "with commas between them"},
    {"use-peft,finetuning-type", "", "--lora-rank N turns LoRA on"},
    {"load-in-4bit", "quantize nf4"},
    {"gradient-checkpointing", "recompute full",
     "or leave it out: it is chosen if memory is short"},
    {"save-steps,save-interval", "save-every"},
    {"save-strategy", "", "--save-every takes N, epoch, a duration or never"},
    {"save-total-limit", "keep"},
    {"eval-steps,eval-interval", "eval-every"},
    {"eval-strategy,evaluation-strategy", "", "--eval-every takes N or epoch"},
    {"metric-for-best-model", "keep-best"},
    {"load-best-model-at-end", "keep-best loss"},
    {"resume-from-checkpoint", "", "the same command resumes a run, and --from branches one"},
    {"logging-steps,log-interval", "", "every step is logged"},
    {"report-to", "", "TensorBoard files are always written, and --mlflow URL adds a tracker"},
    {"deepspeed", "", "lockstep import translates its file"},
    {"fsdp", "", "--zero 3 shards as much, and is chosen if memory is short"},
    {"do-train,trust-remote-code", "", "it is not needed"},
});

bool is_listed_in(std::string_view names, const std::string& name) {
  return std::ranges::count(split_at_commas(names), name) > 0;
}

const ForeignName* find_foreign(const std::string& name) {
  const auto* found = std::ranges::find_if(
      foreign_names, [&](const ForeignName& known) { return is_listed_in(known.theirs, name); });
  return found == foreign_names.end() ? nullptr : found;
}

std::string as_ours(std::string_view name_and_value, bool in_file) {
  const std::string text(name_and_value);
  return in_file ? boost::algorithm::replace_first_copy(text, " ", ": ") : "--" + text;
}

/// Their values that we spell in another way.
std::string value_as_ours(std::string_view ours, const std::string& value) {
  if (ours == "keep-best" && value.starts_with("eval_")) return value.substr(5);
  if (ours == "lora-targets" && value == "all") return "all-linear";
  if (ours != "lr-schedule") return value;
  if (value == "warmup_stable_decay") return "wsd";
  if (value == "inverse_sqrt") return "inverse-sqrt";
  if (value == "constant_with_warmup") return "constant";
  return value == "cosine_with_min_lr" ? "cosine" : value;
}

std::string advice_on(const ForeignName& known, const ForeignOption& option, bool in_file) {
  const std::string value = fmt::format("{:.100}", option.value);
  const bool is_switch = known.ours.find(' ') != std::string_view::npos;
  const bool is_off = (is_switch && in_lower_case(value) == "false") ||
                      (known.ours == "steps" && value.starts_with('-'));
  std::string advice = fmt::format("leave out {}", option.typed);
  if (is_off) return advice;
  if (!known.ours.empty()) {
    const std::string ours =
        is_switch || value.empty()
            ? std::string(known.ours)
            : fmt::format("{} {}", known.ours, value_as_ours(known.ours, value));
    advice = fmt::format("for {} give {}", option.typed, as_ours(ours, in_file));
  }
  return known.remark.empty() ? advice : fmt::format("{} ({})", advice, known.remark);
}

/// Their step grows with the devices, and ours is the same on any number of ranks.
std::optional<std::string> batch_arithmetic(const std::vector<ForeignOption>& unknown,
                                            bool in_file) {
  const auto find = [&](std::string_view names) {
    return std::ranges::find_if(
        unknown, [&](const ForeignOption& option) { return is_listed_in(names, option.name); });
  };
  const auto count_in = [&](auto option) -> Index {
    int count = 0;
    if (option == unknown.end()) return 0;
    const char* end = option->value.data() + option->value.size();
    return std::from_chars(option->value.data(), end, count).ptr == end ? count : 0;
  };
  const auto rows = find(rows_per_device);
  const auto passes = find(accumulation);
  if (rows == unknown.end() && passes == unknown.end()) return std::nullopt;
  const Index row_count = count_in(rows);
  const Index pass_count = passes == unknown.end() ? 1 : count_in(passes);
  std::string text = fmt::format(
      "A step has the same rows on any number of ranks, so give {} = rows per device x "
      "accumulation steps x devices",
      as_ours("global-batch", in_file));
  if (row_count > 0 && pass_count > 0) {
    text += fmt::format(
        ": {0} x {1} x 1 = {2} for a run that had one device, or {0} x {1} x 8 = {3} for 8",
        row_count, pass_count, row_count * pass_count, row_count * pass_count * 8);
  } else if (pass_count > 1) {
    text += fmt::format(": {} x {} x devices", as_ours("micro-batch", in_file), pass_count);
  }
  return text;
}

}  // namespace

std::optional<std::string> translate_foreign(const std::vector<ForeignOption>& unknown,
                                             const OptionList& declared, bool in_file) {
  constexpr std::size_t most_advice = 30;
  const auto foreign = std::ranges::find_if(
      unknown, [](const ForeignOption& option) { return find_foreign(option.name) != nullptr; });
  if (foreign == unknown.end()) return std::nullopt;
  std::vector<std::string> advice;
  for (const ForeignOption& option : unknown) {
    if (advice.size() == most_advice) break;
    if (const ForeignName* known = find_foreign(option.name)) {
      advice.push_back(advice_on(*known, option, in_file));
    } else if (declared.find(option.name) != nullptr) {
      advice.push_back(advice_on({{}, option.name}, option, in_file));
    } else {
      advice.push_back(fmt::format("{:.100} is unknown", option.typed));
    }
  }
  std::string text =
      fmt::format("{} is another trainer's name: {}", foreign->typed, fmt::join(advice, "; "));
  if (const auto arithmetic = batch_arithmetic(unknown, in_file)) text += ". " + *arithmetic;
  return in_file ? text + ". If the file is LLaMA-Factory's, lockstep import translates all of it"
                 : text;
}

}  // namespace lockstep
