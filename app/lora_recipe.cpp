#include "app/lora_recipe.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <sstream>

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

/// Sorted, since their order means nothing.
std::vector<std::string> read_targets(const Options& options) {
  std::set<std::string> names;
  for (std::string typed : options.list("lora-targets")) {
    std::ranges::replace(typed, ',', ' ');
    std::istringstream words(typed);
    for (std::string name; words >> name;) names.insert(name);
  }
  if (names.empty() || (names.size() > 1 && names.contains("all-linear"))) {
    options.reject("lora-targets", "names of modules, or all-linear alone");
  }
  return {names.begin(), names.end()};
}

}  // namespace

void LoraRecipe::read_lora(const Options& options) {
  lora.rank = options.integer("lora-rank", 0, Index{1} << 16, lora.rank);
  lora.alpha = options.real("lora-alpha", Range::positive, lora.alpha);
  lora.dropout = options.real("lora-dropout", Range::fraction, lora.dropout);
  if (options.has("lora-targets")) lora.targets = read_targets(options);
  if (options.has("lora-rank")) return;
  for (const std::string name : {"lora-alpha", "lora-dropout", "lora-targets"}) {
    if (options.has(name)) throw InputError("--" + name + " needs --lora-rank");
  }
}

void LoraRecipe::write_lora(RecipeWriter& writer) const {
  if (lora.rank == 0) return;
  writer.put("lora-rank", lora.rank);
  writer.put("lora-alpha", lora.alpha);
  writer.put("lora-dropout", lora.dropout);
  writer.put_text("lora-targets", lora.targets.empty()
                                      ? "all-linear"
                                      : fmt::format("{}", fmt::join(lora.targets, ",")));
}

}  // namespace lockstep
