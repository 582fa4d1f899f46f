#include "io/sources/data_splits.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "io/sources/data_file_names.hpp"

namespace lockstep {
namespace {

std::vector<std::string> splits_to_try(const SplitRequest& request) {
  if (!request.split.empty()) return {request.split};
  if (request.use == DataUse::training) return {"train", "training"};
  return {"validation", "valid", "dev", "val", "test", "testing", "eval", "evaluation"};
}

std::string with_its_files(const DataSplit& split) {
  if (split.files.empty()) return split.name;
  return fmt::format(
      "{} ({}{})", split.name, split.files.front().filename().string(),
      split.files.size() > 1 ? fmt::format(" and {} more", split.files.size() - 1) : "");
}

[[noreturn]] void refuse_split(const std::vector<DataSplit>& splits, const SplitRequest& request) {
  std::vector<std::string> names(splits.size());
  std::ranges::transform(splits, names.begin(), &DataSplit::name);
  const bool is_open = request.split.empty() && request.use == DataUse::evaluation;
  const bool names_config = !request.config.empty() && request.config != "default";
  throw InputError(
      fmt::format("{} has no split \"{}\"; write {}{}:SPLIT with one of: {}", request.name,
                  is_open ? "validation\" or \"test" : splits_to_try(request).front(), request.name,
                  names_config ? ":" + request.config : "", some_of(names)));
}

}  // namespace

void SplitRequest::choose_config(const std::vector<std::string>& names, const std::string& usual) {
  const auto has = [&](const std::string& wanted) { return std::ranges::count(names, wanted) > 0; };
  if (config.empty() && has(split) && split != "train" && split != "validation" &&
      split != "test") {
    config = std::exchange(split, "");
  }
  if (config.empty()) config = names.size() == 1 ? names.front() : usual;
  if (has(config)) return;
  throw InputError(
      fmt::format("{} has {}; write {}:CONFIG:SPLIT with one of: {}", name,
                  config.empty() ? "several configs" : fmt::format("no config \"{}\"", config),
                  name, some_of(names)));
}

const CardConfig& SplitRequest::choose_config(const DatasetCard& card) {
  std::vector<std::string> names(card.configs.size());
  std::ranges::transform(card.configs, names.begin(), &CardConfig::name);
  const auto usual = std::ranges::find(card.configs, true, &CardConfig::is_default);
  choose_config(names, usual == card.configs.end() ? "" : usual->name);
  return *std::ranges::find(card.configs, config, &CardConfig::name);
}

DataEntry choose_split(const std::vector<DataSplit>& splits, const SplitRequest& request) {
  DataEntry entry{request.name, {}, {}};
  auto chosen = splits.end();
  for (const std::string& name : splits_to_try(request)) {
    if (chosen == splits.end()) chosen = std::ranges::find(splits, name, &DataSplit::name);
  }
  const bool takes_all = chosen == splits.end() && request.split == "all";
  if (chosen == splits.end() && !takes_all) refuse_split(splits, request);
  std::vector<std::string> others;
  for (const DataSplit& split : splits) {
    if (!takes_all && &split != &*chosen) {
      others.push_back(with_its_files(split));
    } else if (split.files.empty()) {
      throw InputError(fmt::format(
          "the files of the split \"{}\" of {} are not there; Lockstep downloads nothing, so fetch "
          "them first",
          split.name, request.name));
    } else {
      entry.files.insert(entry.files.end(), split.files.begin(), split.files.end());
    }
  }
  if (others.empty()) return entry;
  entry.notes.push_back(fmt::format("reading the split \"{}\" of {}, and leaving out: {}",
                                    chosen->name, request.name, some_of(others)));
  return entry;
}

}  // namespace lockstep
