#include "app/report/measures.hpp"

#include <algorithm>

#include "app/inputs/identity.hpp"
#include "app/recipe/recorded_recipe.hpp"

namespace lockstep {
namespace {

/// These do not depend on how an example is cut into tokens.
bool is_mean_over_examples(std::string_view metric) {
  return metric != "loss" && metric != "text_loss" && metric != "kl" && metric != "margin";
}

/// Losses of one group rank two answers by the same quantity.
std::string kind_of_preference(const Json& recipe) {
  const Json loss = field_of(recipe, "preference-loss");
  if (loss == "simpo" || loss == "orpo") return "without a reference";
  return loss == "kto" ? "against a baseline" : "against a reference";
}

}  // namespace

Measure::Measure(Json identity, double targets, double examples)
    : identity_(std::move(identity)),
      recipe_(with_implied_values(Recipe::declared(), field_of(identity_, "recipe"))),
      targets_(targets),
      examples_(examples) {}

// Models count by their contents, so they may move.
bool Measure::has_same(const Measure& other, const std::string& option) const {
  const Json own = fingerprint_in(identity_, option);
  const Json others = fingerprint_in(other.identity_, option);
  if (option != "eval-data" && option != "data" && !(own.is_null() && others.is_null()))
    return own == others;
  return field_of(recipe_, option) == field_of(other.recipe_, option);
}

// A fingerprint is of rows of tokens, so it also follows options that leave the examples alone.
bool Measure::has_same_examples(const Measure& other, std::string_view metric) const {
  if (has_same_data(identity_, other.identity_, "eval-data")) return true;
  const auto agree = [&](std::initializer_list<const char*> options) {
    return std::ranges::all_of(options, [&](const char* name) { return has_same(other, name); });
  };
  const bool is_fraction = field_of(recipe_, "eval-data").is_null();
  if (examples_ != other.examples_ || (is_fraction && !agree({"data", "seed"})) ||
      !agree({"eval-data", "eval-fraction", "columns", "text-field", "pair-field", "label-field",
              "prompt-field", "response-field"})) {
    return false;
  }
  if (agree({"tokenizer", "template", "template-args", "add-tokens"}) &&
      targets_ == other.targets_ && !agree({"pack"})) {
    return true;
  }
  return is_mean_over_examples(metric) && !is_fraction &&
         !agree({"tokenizer", "template", "template-args", "add-tokens", "seq-len",
                 "max-prompt-len", "cut", "pack"});
}

std::vector<std::string> Measure::options_behind(std::string_view metric) const {
  if (metric == "reward") {
    return {"reward",         "reward-pattern", "reward-field",
            "reward-program", "reward-weights", "reward-model"};
  }
  if (metric == "text_loss" || is_mean_over_examples(metric)) return {};
  std::vector<std::string> options{"preference-loss", "reference", "teacher",
                                   "divergence",      "on-policy", "teacher-mix"};
  if (metric != "kl") options.emplace_back("beta");
  if (metric == "loss") {
    options.insert(options.end(), {"simpo-gamma", "desirable-weight", "undesirable-weight",
                                   "text-weight", "text-teacher-share"});
  }
  if (field_of(recipe_, "on-policy") > 0) options.emplace_back("temperature");
  return options;
}

std::vector<std::string> Measure::differences(const Measure& other, std::string_view metric) const {
  if (!has_same(other, "task")) return {"--task"};
  std::vector<std::string> causes;
  if (!has_same_examples(other, metric)) causes.emplace_back("held-out tokens");
  for (const std::string& option : options_behind(metric)) {
    if (!has_same(other, option)) causes.push_back("--" + option);
  }
  if (metric == "accuracy" && kind_of_preference(recipe_) != kind_of_preference(other.recipe_))
    causes.emplace_back("--preference-loss");
  const bool compares_with_start = field_of(recipe_, "reference").is_null() &&
                                   (metric == "kl" || field_of(recipe_, "task") == "dpo") &&
                                   field_of(recipe_, "task") != "distill" &&
                                   kind_of_preference(recipe_) != "without a reference";
  // The fingerprint of the weights also covers a new adapter's.
  const bool has_same_start =
      has_same(other, "weights") || (has_same(other, "model") && has_same(other, "adapter"));
  if (compares_with_start && !is_mean_over_examples(metric) && !has_same_start)
    causes.emplace_back("reference model");
  return causes;
}

}  // namespace lockstep
