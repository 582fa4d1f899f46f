#include "io/tokenizer/steps.hpp"

#include <fmt/core.h>

namespace lockstep::tokenizing {

std::vector<Json> steps_of(const Json& stage, const char* list_key) {
  constexpr std::size_t most_steps = 64;
  std::vector<Json> steps;
  if (stage.is_null()) return steps;
  if (stage.at("type") != "Sequence") {
    steps.push_back(stage);
    return steps;
  }
  for (const Json& inner : stage.at(list_key)) {
    for (Json& step : steps_of(inner, list_key)) steps.push_back(std::move(step));
    if (steps.size() > most_steps) {
      throw InputError(fmt::format("{}: there are over {} steps", list_key, most_steps));
    }
  }
  return steps;
}

void refuse_step(const char* stage, const Json& step) {
  throw InputError(fmt::format("{} {} is not supported", stage, excerpt(step.at("type"))));
}

std::string inserted_text(const Json& step, const char* key) {
  constexpr std::size_t longest = 32;
  auto text = step.at(key).get<std::string>();
  if (text.size() > longest) {
    throw InputError(
        fmt::format("{}: {} is over {} bytes long", excerpt(step.at("type")), key, longest));
  }
  return text;
}

void limit_growth(std::size_t bytes_before, std::size_t bytes_after) {
  constexpr std::size_t factor = 64;
  if (bytes_after > factor * (bytes_before + 16)) {
    throw InputError(fmt::format("the tokenizer's steps make the text {} times longer", factor));
  }
}

Piece::Prefix prefix_of(const Json& step) {
  const Json scheme = step.value("prepend_scheme", Json("always"));
  if (scheme == "never" || step.value("add_prefix_space", Json()) == false) {
    return Piece::Prefix::never;
  }
  if (scheme == "always") return Piece::Prefix::always;
  if (scheme == "first") return Piece::Prefix::first;
  throw InputError("Metaspace: prepend_scheme " + excerpt(scheme) + " is not supported");
}

}  // namespace lockstep::tokenizing
