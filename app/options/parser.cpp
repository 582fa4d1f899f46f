#include "app/options/parser.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>
#include <boost/algorithm/string/replace.hpp>
#include <boost/program_options.hpp>

#include <algorithm>
#include <numeric>
#include <sstream>

#include "app/options/foreign_names.hpp"
#include "app/options/yaml_file.hpp"
#include "app/terminal/terminal.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

namespace po = boost::program_options;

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

std::string in_our_spelling(const std::string& typed) {
  std::string name = in_lower_case(typed).substr(0, 100);
  std::ranges::replace(name, '_', '-');
  return name;
}

/// The parser knows no values of options that it does not know, so it takes them for paths.
std::vector<ForeignOption> unknown_among(const std::vector<po::option>& arguments) {
  std::vector<ForeignOption> unknown;
  bool awaits_value = false;
  for (const po::option& argument : arguments) {
    const std::string value = argument.value.empty() ? "" : argument.value.front();
    if (argument.string_key.empty() && awaits_value) unknown.back().value = value;
    const bool is_unknown = argument.unregistered && !argument.string_key.empty();
    if (is_unknown)
      unknown.push_back({"--" + argument.string_key, in_our_spelling(argument.string_key), value});
    awaits_value = is_unknown && value.empty();
  }
  return unknown;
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
  po::options_description description;
  for (const Option& option : declared_) {
    if (declared_.find(option.name, command_) == &option) add_to_description(option, description);
  }
  std::vector<po::option> split = split_arguments(description, arguments);
  for (po::option& argument : split) {
    const std::string& name = argument.string_key;
    if (name.empty() && options.paths().size() < most_paths) {
      options.add_path(argument.original_tokens.front());
      continue;
    }
    if (name.empty()) {
      const std::string& word = argument.original_tokens.front();
      const bool is_yaml = word.ends_with(".yaml") || word.ends_with(".yml");
      throw InputError(fmt::format("expected an option that starts with --, found '{}'{}", word,
                                   is_yaml ? "; a recipe goes after --config" : ""));
    }
    const Option* option = declared_.find(name, command_);
    if (option == nullptr) {
      throw InputError(translate_foreign(unknown_among(split), declared_, false)
                           .value_or(fmt::format("unknown option --{}; the nearest is --{}", name,
                                                 nearest_option(in_our_spelling(name)))));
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
  read_settings(
      read_yaml_mapping(path),
      [&](const YAML::Node& key) { return fmt::format("{} line {}", path, key.Mark().line + 1); },
      options);
}

void OptionParser::read_record(const Json& recipe, const std::string& origin,
                               Options& options) const {
  read_settings(
      YAML::Load(recipe.dump()), [&](const YAML::Node& /*key*/) { return origin; }, options);
}

void OptionParser::read_settings(const YAML::Node& settings, const Placing& place_of,
                                 Options& options) const {
  const auto explain_unknown = [&](const std::string& first) {
    std::vector<ForeignOption> unknown;
    for (const auto& entry : settings) {
      const std::string name = in_our_spelling(entry.first.Scalar());
      if (declared_.find(name, command_) == nullptr)
        unknown.push_back({entry.first.Scalar(), name, entry.second.Scalar()});
    }
    return translate_foreign(unknown, declared_, true)
        .value_or(fmt::format("unknown name; the nearest is {}", nearest_option(first)));
  };
  std::set<std::string> seen;
  for (const auto& entry : settings) {
    const std::string name = in_our_spelling(entry.first.Scalar());
    const std::string origin =
        fmt::format("{}: {:.100}", place_of(entry.first), entry.first.Scalar());
    in_context(origin, [&] {
      const Option* option = declared_.find(name, command_);
      if (name == "config") throw InputError("one config file cannot include another");
      if (option == nullptr) throw InputError(explain_unknown(name));
      if (!seen.insert(name).second) throw InputError("given twice");
      options.assume(name, {values_in(entry.second, *option), origin});
    });
  }
}

std::string describe_options(const std::string& title, const std::vector<const Option*>& options) {
  constexpr unsigned names_width = 38;
  const auto width = static_cast<unsigned>(
      is_terminal(STDOUT_FILENO) ? std::clamp<std::size_t>(terminal_columns(), 80, 100) : 100);
  po::options_description description(title, width, width - names_width);
  for (const Option* option : options) add_to_description(*option, description);
  std::ostringstream text;
  // One width for all groups.
  description.print(text, names_width);
  return boost::algorithm::replace_all_copy(text.str(), " \n", "\n");
}

std::string_view OptionParser::nearest_option(std::string_view typed) const {
  std::vector<std::string_view> names{"help"};
  for (const Option& option : declared_) names.emplace_back(option.name);
  return nearest(typed, names);
}

std::string_view nearest(std::string_view typed, std::span<const std::string_view> names) {
  return *std::ranges::min_element(
      names, {}, [&](std::string_view name) { return edit_distance(typed, name); });
}

}  // namespace lockstep
