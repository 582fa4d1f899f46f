#include "app/import/translation.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "app/options/yaml_file.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

bool is_deepspeed(const ForeignSettings& settings) {
  const ForeignSettings::Keys own{"zero_optimization*",
                                  "train_batch_size",
                                  "train_micro_batch_size_per_gpu",
                                  "fp16.*",
                                  "bf16.*",
                                  "optimizer.*",
                                  "scheduler.*",
                                  "gradient_clipping"};
  return !settings.has("model_name_or_path") &&
         std::ranges::any_of(own, [&](const char* key) { return settings.has(key); });
}

std::string as_yaml_scalar(const std::string& text) {
  YAML::Emitter yaml;
  yaml << text;
  return yaml.c_str();
}

std::string as_comment(const std::string& text) {
  constexpr std::size_t width = 96;
  const std::string safe = printable(text);
  std::string lines;
  for (std::string_view rest = safe; !rest.empty();) {
    const std::size_t end = rest.size() <= width ? rest.size() : rest.rfind(' ', width);
    lines += fmt::format("#{}{}\n", lines.empty() ? " " : "   ", rest.substr(0, end));
    rest = trimmed(rest.substr(std::min(end, rest.size())));
  }
  return lines;
}

}  // namespace

Path find_from(const Path& file, const Path& named) {
  if (is_present(named)) return named;
  for (Path folder = absolute(file); folder.has_relative_path();) {
    folder = folder.parent_path();
    if (is_present(folder / named)) return folder / named;
  }
  return named;
}

Translation Translation::of_files(const std::vector<Path>& files, std::optional<Index> ranks) {
  std::optional<ForeignSettings> factory;
  std::optional<ForeignSettings> deepspeed;
  for (const Path& file : files) {
    ForeignSettings settings(file);
    std::optional<ForeignSettings>& place = is_deepspeed(settings) ? deepspeed : factory;
    if (place) throw InputError("expected a DeepSpeed file, a LLaMA-Factory file, or one of each");
    place = std::move(settings);
  }
  Translation result;
  if (factory) {
    if (const std::optional<std::string> named = factory->text("deepspeed"); named && !deepspeed) {
      const Path found = find_from(factory->path(), *named);
      std::error_code unreadable;
      if (is_regular_file(found, unreadable)) {
        deepspeed.emplace(found);
      } else {
        factory->refuse("deepspeed", "there is no such file; give it as a second FILE");
      }
    }
    translate_llama_factory(*factory, deepspeed, result);
  }
  if (deepspeed) translate_deepspeed(*deepspeed, result);
  std::vector<std::string> refusals;
  for (const std::optional<ForeignSettings>* settings : {&factory, &deepspeed}) {
    if (!*settings) continue;
    result.account_for(**settings);
    if (const std::vector<std::string> own = (*settings)->refusals(); !own.empty()) {
      refusals.push_back(fmt::format("{}: {}", (*settings)->path().string(), fmt::join(own, "; ")));
    }
  }
  if (!refusals.empty())
    throw InputError(fmt::format("cannot import {}", fmt::join(refusals, "; and ")));
  if (factory) assume_llama_factory_defaults(result);
  result.settle_batches(ranks);
  return result;
}

void Translation::settle_batches(std::optional<Index> ranks) {
  const auto number = [&](const char* name) { return find_number(name).value_or(0); };
  const double global = number("global-batch");
  const double micro = number("micro-batch");
  const double passes = number(accumulation);
  unset(accumulation);
  const auto gpus = static_cast<double>(ranks.value_or(1));
  if (global > 0) {
    if (micro == 0 && passes > 0 && ranks)
      set("micro-batch", std::ceil(global / passes / gpus), "the accumulation");
    if (ranks && micro * passes > 0 && micro * passes * gpus != global) {
      throw InputError(
          fmt::format("train_batch_size is {}, but {} rows on {} ranks {} times are {}", global,
                      micro, gpus, passes, micro * passes * gpus));
    }
  } else if (micro > 0) {
    const double times = std::max(passes, 1.0);
    set("global-batch", fmt::format("{:.0f}", micro * times * gpus),
        fmt::format("{} rows x {} passes x {} ranks", micro, times, gpus));
    if (!ranks) warn("global-batch is that of 1 GPU; import with --ranks N for the batch of N");
  } else if (passes > 1) {
    warn(fmt::format(
        "no batch size is given, so set --global-batch to --micro-batch x {} x the ranks", passes));
  }
}

void Translation::account_for(const ForeignSettings& settings) {
  remarks_.push_back("From " + settings.path().string());
  for (const auto& [fate, title] :
       {std::pair{ForeignSettings::Fate::automatic, "\"auto\", so left to the other options"},
        {ForeignSettings::Fate::no_effect, "No effect here"}}) {
    if (const std::vector<std::string> keys = settings.keys_that_are(fate); !keys.empty()) {
      remarks_.push_back(fmt::format("{}: {}", title, fmt::join(keys, ", ")));
    }
  }
  std::vector<std::string> implied = settings.keys_that_are(ForeignSettings::Fate::translated);
  std::erase_if(implied, [&](const std::string& key) {
    return std::ranges::any_of(options_, [&](const Option& each) {
      return each.source == key && each.name != accumulation;
    });
  });
  if (!implied.empty())
    remarks_.push_back(fmt::format("Also translated: {}", fmt::join(implied, ", ")));
}

void Translation::set_all(const std::string& name, std::vector<std::string> values,
                          const std::string& source) {
  const auto earlier = std::ranges::find(options_, name, &Option::name);
  if (earlier == options_.end()) {
    options_.push_back({name, std::move(values), source});
  } else if (earlier->source == by_default) {
    *earlier = {name, std::move(values), source};
  } else if (earlier->values != values) {
    throw InputError(fmt::format("{} and {} disagree: {} would be {} and {}", earlier->source,
                                 source, name, fmt::join(earlier->values, " "),
                                 fmt::join(values, " ")));
  }
}

std::optional<std::string> Translation::find(const std::string& name) const {
  const auto found = std::ranges::find(options_, name, &Option::name);
  return found == options_.end() ? std::nullopt : std::optional(found->values.front());
}

std::optional<double> Translation::find_number(const std::string& name) const {
  const std::optional<std::string> value = find(name);
  return value ? std::optional(std::strtod(value->c_str(), nullptr)) : std::nullopt;
}

void Translation::give_way(const std::string& name, const std::string& value,
                           const std::string& source) {
  const auto earlier = std::ranges::find(options_, name, &Option::name);
  if (earlier == options_.end()) return;
  const bool is_default =
      earlier->source == by_default || earlier->source.starts_with("the default");
  if (!is_default && earlier->values.front() != value) {
    warn(fmt::format("{} has no effect there or here: {} is {}, by {}", earlier->source, name,
                     value, source));
  }
  options_.erase(earlier);
}

void Translation::unset(const std::string& name) {
  std::erase_if(options_, [&](const Option& option) { return option.name == name; });
}

std::string Translation::to_yaml() const {
  std::string yaml;
  for (const auto& [name, values, source] : options_) {
    const std::string value = values.size() == 1 ? " " + as_yaml_scalar(values.front()) : "";
    yaml += fmt::format("{:38}  # {}\n", fmt::format("{}:{}", name, value), printable(source));
    if (!value.empty()) continue;
    for (const std::string& item : values) yaml += fmt::format("  - {}\n", as_yaml_scalar(item));
  }
  yaml += options_.empty() ? "{}\n" : "\n";
  for (const std::string& remark : remarks_) yaml += as_comment(remark);
  for (const std::string& warning : warnings_) yaml += as_comment("Warning: " + warning);
  return yaml;
}

}  // namespace lockstep
