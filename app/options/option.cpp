#include "app/options/option.hpp"

namespace lockstep {
namespace {

/// A command takes the options of training that it ignores, so that one config file serves all.
/// Only an option that asks for an output would be a request that `eval` or `generate` ignores.
std::set<Command> commands_of(Section section) {
  std::set<Command> commands{Command::train, Command::plan, Command::prepare, Command::verify};
  if (section == Section::plan) return {Command::plan};
  if (section == Section::prepare) return {Command::prepare};
  if (section == Section::verify) return {Command::verify};
  if (section == Section::exporting) return {Command::export_model};
  if (section != Section::run) commands.insert({Command::eval, Command::generate});
  return commands;
}

}  // namespace

const char* title_of(Section section) {
  constexpr std::array titles{
      "General",
      "Model",
      "LoRA",
      "Data",
      "Batches and length",
      "Learning rate",
      "Optimizer",
      "Precision",
      "Generation",
      "Post-training",
      "Layout: none of these changes a result; left out, each is chosen to fit",
      "Saving, evaluating and logging",
      "Plan",
      "Prepare",
      "Verify",
      "Export"};
  return titles.at(static_cast<std::size_t>(section));
}

Option& Option::by_default(std::string typed) {
  default_value = std::move(typed);
  return *this;
}

Option& Option::required() {
  is_required = true;
  return *this;
}

Option& Option::only_for(std::set<Command> takers) {
  commands = std::move(takers);
  return *this;
}

Option& Option::also_for(Command taker) {
  commands.insert(taker);
  return *this;
}

Option& Option::recorded_if(bool condition) {
  matters = condition;
  return *this;
}

Option& Option::omitted_at_default(bool condition) {
  is_omitted_at_default = condition;
  return *this;
}

Option& Option::compared_by_contents() {
  names_files = true;
  return *this;
}

Option& Option::formerly(std::string typed, std::string beside) {
  former_value = std::move(typed);
  former_value_needs = std::move(beside);
  return *this;
}

std::string Option::help() const {
  return default_value ? summary + " (" + *default_value + ")" : summary;
}

std::string Option::recorded_line() const {
  const std::string value = matters ? yaml() : "";
  // With a former value, leaving the option out would mean that one.
  const bool is_implied =
      is_omitted_at_default && !former_value && value == yaml_of(as_typed(default_value.value()));
  if (value.empty() || is_implied) return "";
  return name + (value.starts_with('\n') ? ":" : ": ") + value + "\n";
}

const Option* OptionList::find(std::string_view name, Command command) const {
  const Option* found = nullptr;
  for (const Option& option : options_) {
    if (option.name == name && (found == nullptr || option.applies_to(command))) found = &option;
  }
  return found;
}

Option& OptionList::append(std::string_view name, std::string placeholder,
                           std::vector<std::string> keywords, std::string_view summary) {
  return options_.emplace_back(Option{std::string(name),
                                      std::move(placeholder),
                                      std::move(keywords),
                                      std::string(summary),
                                      section_,
                                      commands_of(section_),
                                      {},
                                      {},
                                      {}});
}

}  // namespace lockstep
