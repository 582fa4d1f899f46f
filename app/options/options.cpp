#include "app/options/options.hpp"

#include <fmt/core.h>

#include "model/core/errors.hpp"

namespace lockstep {

void Options::add(const std::string& name, const std::vector<std::string>& words) {
  TypedValue& value = given_[name];
  value.origin = "--" + name;
  value.words.insert(value.words.end(), words.begin(), words.end());
}

void Options::overrule(const std::string& name, const std::string& word) {
  if (on_command_line(name)) return;
  overruled_.insert(given_.extract(name));
  add(name, {word});
}

void Options::assume(const std::string& name, TypedValue value) {
  (given_.contains(name) ? overruled_ : given_).emplace(name, std::move(value));
}

std::optional<std::string> Options::overruled(const std::string& name) const {
  const auto found = overruled_.find(name);
  return found == overruled_.end() ? std::nullopt : std::optional(found->second.text());
}

void Options::assign(const OptionList& list, const std::set<std::string>& only) const {
  for (const Option& option : list) {
    if (!only.empty() && !only.contains(option.name)) continue;
    if (has(option.name)) {
      option.assign(given_.at(option.name));
    } else if (option.default_value) {
      option.assign(option.as_typed(*option.default_value));
    } else if (option.is_required) {
      throw InputError(fmt::format("--{} is required", option.name));
    }
  }
}

bool Options::has(const std::string& name) const {
  if (declared_ != nullptr && declared_->find(name) == nullptr)
    throw std::logic_error("no option is declared as --" + name);
  return given_.contains(name);
}

bool Options::on_command_line(const std::string& name) const {
  return has(name) && given_.at(name).origin == "--" + name;
}

const std::string& Options::text(const std::string& name) const {
  if (!has(name)) throw InputError(fmt::format("--{} is required", name));
  return given_.at(name).text();
}

void Options::reject(const std::string& name, const std::string& expected) const {
  if (!has(name)) throw InputError(fmt::format("--{}: expected {}, found nothing", name, expected));
  given_.at(name).reject(expected);
}

std::string Options::path() const {
  if (paths_.empty()) throw InputError("expected the PATH of a checkpoint or of a run");
  return paths_.front();
}

}  // namespace lockstep
