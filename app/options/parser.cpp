#include "app/options/parser.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <boost/program_options.hpp>

#include <algorithm>
#include <numeric>
#include <sstream>

#include "app/options/yaml_file.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

namespace po = boost::program_options;

po::options_description empty_description(const char* title = "") { return {title, 100, 62}; }

void add_to_description(const Option& option, po::options_description& description) {
  auto* value = po::value<std::vector<std::string>>()->value_name(option.placeholder);
  if (option.is_switch()) value->implicit_value({"true"}, "")->value_name("BOOL");
  description.add_options()(option.name.c_str(), option.is_list() ? value->multitoken() : value,
                            option.help().c_str());
}

std::vector<po::option> split_arguments(const po::options_description& description,
                                        const std::vector<std::string>& arguments) {
  // No short options, so that "-1" is a value; no abbreviations, which new options would break.
  namespace style = po::command_line_style;
  try {
    return po::command_line_parser(arguments)
        .options(description)
        .style(style::allow_long | style::long_allow_adjacent | style::long_allow_next)
        .allow_unregistered()
        .run()
        .options;
  } catch (const po::error& error) {
    throw InputError(error.what());
  }
}

void require_taker(const Option& option, Command command) {
  if (option.applies_to(command)) return;
  const std::string_view owner = name_of(*option.commands.begin());
  throw InputError(option.applies_to(Command::generate)
                       ? fmt::format("--{} is not an option of {}", option.name, name_of(command))
                       : fmt::format("--{} is an option of {} only", option.name, owner));
}

std::string with_dashes(std::string name) {
  std::ranges::replace(name, '_', '-');
  return name;
}

std::vector<std::string> values_in(const YAML::Node& node, const Option& option) {
  if (node.IsScalar()) return {node.Scalar()};
  // JSON that is typed without quotes is YAML too.
  if (node.IsMap() && option.placeholder == "JSON") return {as_json_text(node)};
  const auto is_scalar = [](const YAML::Node& item) { return item.IsScalar(); };
  if (node.IsSequence() && node.size() > 0 && std::all_of(node.begin(), node.end(), is_scalar)) {
    auto items = node.as<std::vector<std::string>>();
    if (option.is_list()) return items;
    const bool takes_commas = option.placeholder.find(',') != std::string::npos;
    if (takes_commas) return {fmt::to_string(fmt::join(items, ","))};
  }
  throw InputError(fmt::format("expected {}, found {}",
                               option.is_list() ? "a file or a list of files" : "one value",
                               node.size() == 0 ? "nothing" : "a list or nested settings"));
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> costs(to.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = costs[0]++;
    for (std::size_t i = 1; i <= to.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = costs[i];
      costs[i] = std::min({replaced, costs[i] + 1, costs[i - 1] + 1});
    }
  }
  return costs.back();
}

}  // namespace

void OptionParser::read_arguments(const std::vector<std::string>& arguments, std::size_t most_paths,
                                  Options& options) const {
  po::options_description description = empty_description();
  for (const Option& option : declared_) {
    if (declared_.find(option.name, command_) == &option) add_to_description(option, description);
  }
  for (po::option& argument : split_arguments(description, arguments)) {
    const std::string& name = argument.string_key;
    if (name.empty() && options.paths().size() < most_paths) {
      options.add_path(argument.original_tokens.front());
      continue;
    }
    if (name.empty()) {
      throw InputError(fmt::format("expected an option that starts with --, found '{}'",
                                   argument.original_tokens.front()));
    }
    const Option* option = declared_.find(name, command_);
    if (option == nullptr) {
      throw InputError(fmt::format("unknown option --{}; the nearest is --{}", name,
                                   nearest_option(with_dashes(name))));
    }
    require_taker(*option, command_);
    if (argument.value.empty()) argument.value = {"true"};
    if (const std::string& first = argument.value.front(); first.starts_with("--"))
      throw InputError(fmt::format("--{}: expected a value, found {}", name, first));
    if (options.has(name) && !option->is_list())
      throw InputError(fmt::format("--{} is given twice", name));
    options.add(name, argument.value);
  }
}

void OptionParser::read_config(const std::string& path, Options& options) const {
  std::set<std::string> seen;
  for (const auto& entry : read_yaml_mapping(path)) {
    const std::string& typed = entry.first.Scalar();
    const std::string name = with_dashes(in_lower_case(typed)).substr(0, 100);
    const std::string origin =
        fmt::format("{} line {}: {:.100}", path, entry.first.Mark().line + 1, typed);
    in_context(origin, [&] {
      const Option* option = declared_.find(name, command_);
      if (name == "config") throw InputError("one config file cannot include another");
      if (option == nullptr)
        throw InputError(fmt::format("unknown name; the nearest is {}", nearest_option(name)));
      if (!seen.insert(name).second) throw InputError("given twice");
      options.assume(name, {values_in(entry.second, *option), origin});
    });
  }
}

std::string OptionParser::help() const {
  std::map<Section, po::options_description> sections;
  po::options_description all = empty_description();
  for (const Option& option : declared_) {
    if (!option.applies_to(command_)) continue;
    const Section section = option.section;
    add_to_description(
        option,
        section == Section::general
            ? all
            : sections.emplace(section, empty_description(title_of(section))).first->second);
  }
  for (const auto& [section, description] : sections) all.add(description);
  std::ostringstream text;
  text << all;
  return text.str();
}

std::string_view OptionParser::nearest_option(std::string_view typed) const {
  // What other trainers call these options is nowhere near in spelling.
  for (const auto& [theirs, ours] : {std::pair{"learning-rate", "lr"},
                                     {"batch-size", "global-batch"},
                                     {"max-length", "seq-len"},
                                     {"output-dir", "out"},
                                     {"save-steps", "save-every"},
                                     {"save-total-limit", "keep"},
                                     {"min-lr", "lr-floor"},
                                     {"metric-for-best-model", "keep-best"}}) {
    if (typed == theirs) return ours;
  }
  std::vector<std::string_view> names{"help"};
  for (const Option& option : declared_) names.emplace_back(option.name);
  return nearest(typed, names);
}

std::string_view nearest(std::string_view typed, std::span<const std::string_view> names) {
  return *std::ranges::min_element(
      names, {}, [&](std::string_view name) { return edit_distance(typed, name); });
}

}  // namespace lockstep
