#include "tests/support/families.hpp"

namespace lockstep::test {

Words Family::generating_names() {
  Words all = names();
  std::erase_if(all, [](const auto& name) { return !Family(name).wanted.contains("greedy"); });
  return all;
}

const Json& Family::recorded() {
  static const Json all = read_json_object(fixture("families/expected.json"));
  return all;
}

Words Family::names() {
  Words names;
  for (const auto& entry : recorded().items()) {
    if (entry.value().is_object()) names.push_back(entry.key());
  }
  return names;
}

Family::Family(const std::string& name) : wanted(recorded().at(name)) {
  folder = fixture("families") / wanted["folder"].get<std::string>();
  options = wanted["options"].get<Words>() + Words{"--init=random"};
}

Inputs Family::inputs(const Words& more, const Slicing& slicing) const {
  return read_inputs(folder, options + more + Words{"--data", fixture(wanted["data"])}, slicing);
}

RandomStream pattern(const std::string& name, std::uint64_t number) {
  for (const unsigned char byte : name) number = number * 131 + byte;
  return RandomStream(number);
}

void patterned_weights(const TensorSpec& tensor, Index first, std::span<float> values) {
  const RandomStream stream = pattern(tensor.name, 0);
  const bool is_gain = tensor.initializer.mean == 1;
  for (Index i = 0; i < std::ssize(values); ++i) {
    values[i] = static_cast<float>((is_gain ? 1 : 0) + 0.25 * (2 * stream.uniform(first + i) - 1));
  }
}

std::vector<Continuation> generated(const Communicator& ranks, Inputs& inputs,
                                    const GenerationSettings& settings,
                                    const std::vector<std::vector<Token>>& prompts,
                                    const Placement& placement) {
  inputs.prompt_set = PromptSet{{}, settings, {}};
  Session session(ranks, inputs, {.placement = placement, .weights = patterned_weights});
  const Generator generator(ranks, session.engine(), inputs.model, settings);
  std::vector<Continuation> all;
  for (std::span rest(prompts); !rest.empty(); rest = std::span(prompts).subspan(all.size())) {
    const auto round = rest.first(std::min(std::ssize(rest), generator.prompts_per_round()));
    std::ranges::copy(generator.run_round(round, std::ssize(all), [] {}), std::back_inserter(all));
  }
  return all;
}

}  // namespace lockstep::test
