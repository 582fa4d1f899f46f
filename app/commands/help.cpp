#include "app/commands/help.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "app/options/parser.hpp"
#include "io/text/text.hpp"

namespace lockstep {
namespace {

/// A command takes options that it has no use for, so that one config file serves all. Its help
/// leaves those out. Lists of names have commas between them.
struct CommandHelp {
  const char* example;
  const char* common;
  std::set<Section> unused_sections = {};
  const char* used = "";  ///< Of those sections.
  const char* unused = "";
};

CommandHelp help_of(Command command) {
  using enum Section;
  switch (command) {
    case Command::train:
      return {
          "mpirun -n 2 lockstep train --model HuggingFaceTB/SmolLM2-135M-Instruct \\\n"
          "      --data chats.jsonl --eval-fraction 0.05 --lora-rank 16 --lr 2e-4 --out run",
          "model,data,out,config,eval-data,eval-fraction,template,seq-len,epochs,steps,global-"
          "batch,"
          "micro-batch,lr,lr-schedule,warmup-ratio,lora-rank,precision,eval-every,save-every",
          {},
          "",
          "prompt,system,chat,answers,predictions"};
    case Command::eval:
      return {
          "lockstep eval --model run/model --data test.jsonl",
          "model,data,config,task,seq-len,micro-batch,precision,eval-generate,answers,predictions",
          {lora, steps, schedule, optimizer, precision},
          "adapter,adapter-brings,seed,micro-batch-tokens,chunk-tokens",
          "prompt,system,chat,dropout,data-weights,updates-per-sampling,clip-range,offload-"
          "optimizer,"
          "compact-gradients,recompute,save-buffer"};
    case Command::generate:
      return {"lockstep generate --model run/model --prompt \"Name three rivers.\"",
              "model,prompt,system,chat,data,max-new-tokens,temperature,top-p,seed",
              {lora, steps, schedule, optimizer, precision, post_training},
              "adapter,adapter-brings,precision",
              "task,dropout,router-loss,scored-token,data-weights,pair-field,label-field,labels,"
              "pack,close-chats,eval-generate,answers,predictions,offload-optimizer,offload-"
              "activations,"
              "compact-gradients,recompute,row-ranks,save-buffer"};
    case Command::plan:
      return {"lockstep plan --model Qwen/Qwen3-8B --device cuda --ranks 8 --device-memory 80G",
              "model,data,config,ranks,device,device-memory,host-memory,seq-len,global-batch,"
              "micro-batch,lora-rank,precision,json",
              {schedule, optimizer, precision, run},
              "optimizer,moments,out,save-every,keep",
              "prompt,system,chat,answers,predictions,print,progress,hang-timeout"};
    case Command::prepare:
      return {"lockstep prepare --model MODEL --data chats.jsonl --show 3 --show-as text",
              "model,data,out,show,show-as,config,template,seq-len",
              {model, lora, steps, schedule, optimizer, precision, generation, post_training,
               layout, run},
              "task,add-tokens,adapter,seed,threads,progress",
              "print"};
    case Command::verify:
      return {"mpirun -n 8 lockstep verify --config recipe.yaml --zero 3",
              "config,model,data,verify-steps,replay",
              {generation, run},
              "max-new-tokens,temperature,top-k,top-p,generate-batch"};
    case Command::import_config:
      return {"lockstep import llama3_lora_sft.yaml --ranks 8 > recipe.yaml", "ranks"};
    case Command::inspect: return {"lockstep inspect run/checkpoints/step-00001000", ""};
    case Command::export_model:
      return {"lockstep export run --merge --out merged", "out,merge,export-dtype"};
    case Command::diff: return {"lockstep diff run-a run-b", ""};
    case Command::report: return {"lockstep report sweep/* --out report.html", "out"};
  }
  throw std::logic_error("a command has no help");
}

std::vector<const Option*> options_named(const char* names, Command command) {
  std::vector<const Option*> options;
  for (const std::string& name : split_at_commas(names)) {
    if (name.empty()) continue;
    options.push_back(all_options().find(name, command));
    if (options.back() == nullptr) throw std::logic_error("the help names no option: " + name);
  }
  return options;
}

std::map<Section, std::vector<const Option*>> other_options(const CommandHelp& help,
                                                            Command command) {
  const auto is_among = [&](const Option& option, const char* names) {
    return std::ranges::count(options_named(names, command), &option) > 0;
  };
  std::map<Section, std::vector<const Option*>> sections;
  for (const Option& option : all_options()) {
    const bool is_used = help.unused_sections.contains(option.section)
                             ? is_among(option, help.used)
                             : !is_among(option, help.unused);
    if (option.applies_to(command) && is_used && !is_among(option, help.common))
      sections[option.section].push_back(&option);
  }
  return sections;
}

std::string help_of_program() {
  std::string text = fmt::format(
      "Lockstep {}.\n\nUsage: [mpirun -n N | srun] lockstep COMMAND [options]\n\n", tagline);
  for (const CommandSpec& each : all_commands())
    text += fmt::format("  {:10}{}\n", each.name(), each.summary);
  return text +
         "\n'lockstep COMMAND -h' shows an example and the common options, and --help shows all.\n"
         "'lockstep --version' names the build.";
}

}  // namespace

std::string help_text(const CommandSpec* command, bool is_brief) {
  if (command == nullptr) return help_of_program();
  const CommandHelp help = help_of(command->command);
  const std::vector<const Option*> common = options_named(help.common, command->command);
  const auto others = other_options(help, command->command);
  std::string text = fmt::format(
      "Usage: lockstep {} {}{}\n{}.\n\nExample:\n  {}\n", command->name(), command->usage,
      others.empty() ? "" : " [options]", command->summary, help.example);
  if (!common.empty())
    text += "\n" + describe_options("Common options (defaults in brackets)", common);
  if (!is_brief) {
    for (const auto& [section, options] : others)
      text += "\n" + describe_options(title_of(section), options);
  }
  if (!others.empty()) {
    text +=
        fmt::format("\n'lockstep {} {}.\n", command->name(),
                    is_brief ? "--help' shows all options" : "-h' shows only the common options");
  }
  text.pop_back();
  return text;
}

}  // namespace lockstep
