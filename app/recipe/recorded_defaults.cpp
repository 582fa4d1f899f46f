#include "app/recipe/recorded_defaults.hpp"

#include <array>

namespace lockstep {
namespace {

struct ImpliedValue {
  const char* option;
  const char* value;
  const char* beside;  ///< Only a recipe with this option implies the value.
};

constexpr std::array implied_values{ImpliedValue{"adapter-brings", "weights", "adapter"},
                                    ImpliedValue{"close-chats", "never", "seq-len"},
                                    ImpliedValue{"lora-tokens", "none", "lora-rank"},
                                    ImpliedValue{"scored-token", "last", "task"},
                                    ImpliedValue{"schedule-counts", "steps", "loss-scale"}};

}  // namespace

bool is_of_first_release(const Json& build) {
  return build.is_string() && build.get<std::string>().starts_with("0.1.");
}

Json with_implied_values(Json recipe) {
  for (const ImpliedValue& implied : implied_values) {
    if (recipe.contains(implied.beside)) recipe.emplace(implied.option, implied.value);
  }
  return recipe;
}

void inherit_values(Options& options, const Json& recorded_recipe) {
  const Json recipe = with_implied_values(recorded_recipe);
  for (const ImpliedValue& implied : implied_values) {
    const Json value = field_of(recipe, implied.option);
    if (value.is_string()) options.assume(implied.option, value, "the run's own");
  }
  options.set_recorded(recipe);
}

}  // namespace lockstep
