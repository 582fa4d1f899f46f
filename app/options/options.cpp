#include "app/options/options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <boost/program_options.hpp>

#include <algorithm>
#include <charconv>
#include <set>
#include <sstream>

#include "app/options/duration.hpp"
#include "app/options/yaml_file.hpp"
#include "app/recipe/recorded_defaults.hpp"
#include "app/verify/replayed_run.hpp"
#include "io/text/text.hpp"
#include "model/core/device.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

namespace po = boost::program_options;

bool takes_many_paths(Command command) {
  return command == Command::import_config || command == Command::diff ||
         command == Command::report;
}

/// As the help shows it to this command.
OptionSpec as_shown(const OptionSpec& option, Command command) {
  const bool is_page = command == Command::report && option.name == std::string_view("out");
  return is_page ? OptionSpec{"out", "FILE", option.section, "The HTML page to write"} : option;
}

po::options_description describe(Command command, bool for_help) {
  po::options_description all(100, 62);
  if (command != Command::inspect && !takes_many_paths(command)) {
    all.add_options()("config", po::value<std::string>()->value_name("FILE"),
                      "Flat YAML with the names below; the command line wins");
  }
  for (const auto& [section, title] :
       {std::pair{Section::recipe, "Recipe: what to compute (defaults in brackets)"},
        {Section::generation, "Generation"},
        {Section::layout,
         "Layout: none of these changes a result; left out, each is chosen to fit"},
        {Section::run, "Output"},
        {Section::planning, "Plan"},
        {Section::preparing, "Prepare"},
        {Section::verifying, "Verify"},
        {Section::exporting, "Export"}}) {
    po::options_description group(title, 100, 62);
    for (const OptionSpec& listed : option_table()) {
      const OptionSpec option = as_shown(listed, command);
      if (option.section != section || (for_help && !option.applies_to(command))) continue;
      auto* value = po::value<std::vector<std::string>>()->value_name(option.value);
      if (option.is_switch()) value->implicit_value({"true"}, "")->value_name("BOOL");
      group.add_options()(option.name, option.is_list() ? value->multitoken() : value, option.help);
    }
    if (!group.options().empty()) all.add(group);
  }
  return all;
}

std::string with_dashes(std::string name) {
  std::ranges::replace(name, '_', '-');
  return name;
}

std::vector<po::option> parse(Command command, const std::vector<std::string>& arguments) {
  // No short options, so that "-1" is a value; no abbreviations, which new options would break.
  namespace style = po::command_line_style;
  const po::options_description description = describe(command, false);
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

std::vector<std::string> values_in(const YAML::Node& node, const OptionSpec& option) {
  if (node.IsScalar()) return {node.Scalar()};
  const auto is_scalar = [](const YAML::Node& item) { return item.IsScalar(); };
  if (node.IsSequence() && node.size() > 0 && std::all_of(node.begin(), node.end(), is_scalar)) {
    auto items = node.as<std::vector<std::string>>();
    if (option.is_list()) return items;
    if (std::string_view(option.value).find(',') != std::string_view::npos) {
      return {fmt::to_string(fmt::join(items, ","))};
    }
  }
  throw InputError(fmt::format("expected {}, found {}",
                               option.is_list() ? "a file or a list of files" : "one value",
                               node.size() == 0 ? "nothing" : "a list or nested settings"));
}

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

const char* owner_of(const OptionSpec& option) {
  if (option.section == Section::exporting) return "export";
  if (option.section == Section::verifying) return "verify";
  if (option.section == Section::preparing) return "prepare";
  return option.section == Section::planning ? "plan" : "train";
}

/// Whether it takes a word with no option's name, after so many of them.
bool takes_path(Command command, std::size_t earlier) {
  return takes_many_paths(command) ||
         (earlier == 0 && (command == Command::inspect || command == Command::export_model));
}

}  // namespace

Options::Options(Command command, const std::vector<std::string>& arguments, int processors)
    : processors_(processors) {
  for (po::option& option : parse(command, arguments)) {
    const std::string& name = option.string_key;
    if (name.empty() && takes_path(command, paths_.size())) {
      paths_.push_back(option.original_tokens.front());
      continue;
    }
    if (name.empty()) {
      throw InputError(fmt::format("expected an option that starts with --, found '{}'",
                                   option.original_tokens.front()));
    }
    if (option.unregistered) {
      throw InputError(fmt::format("unknown option --{}; the nearest is --{}", name,
                                   nearest_option(with_dashes(name))));
    }
    const OptionSpec* spec = find_option(name);
    if (spec != nullptr && !spec->applies_to(command)) {
      throw InputError(fmt::format("--{} is an option of {} only", name, owner_of(*spec)));
    }
    if (option.value.empty()) option.value = {"true"};
    if (option.value.front().starts_with("--")) {
      throw InputError(fmt::format("--{}: expected a value, found {}", name, option.value.front()));
    }
    if (has(name) && (spec == nullptr || !spec->is_list())) {
      throw InputError(fmt::format("--{} is given twice", name));
    }
    Given& given = given_[name];
    given.origin = "--" + name;
    given.values.insert(given.values.end(), option.value.begin(), option.value.end());
  }
  if (has("config")) {
    read_config(text("config"));
  } else if (has("replay")) {
    const Path run = run_folder_of(text("replay"));
    read_config(run / "recipe.yaml");
    inherit_values(*this, field_of(read_json_object(run / "identity.json"), "recipe"));
  }
}

void Options::read_config(const std::string& path) {
  std::set<std::string> seen;
  for (const auto& entry : read_yaml_mapping(path)) {
    const std::string& typed = entry.first.Scalar();
    const std::string name = with_dashes(in_lower_case(typed)).substr(0, 100);
    const std::string origin =
        fmt::format("{} line {}: {:.100}", path, entry.first.Mark().line + 1, typed);
    in_context(origin, [&] {
      const OptionSpec* spec = find_option(name);
      if (name == "config") throw InputError("one config file cannot include another");
      if (spec == nullptr) {
        throw InputError(fmt::format("unknown name; the nearest is {}", nearest_option(name)));
      }
      if (!seen.insert(name).second) throw InputError("given twice");
      given_.emplace(name, Given{values_in(entry.second, *spec), origin});
    });
  }
}

std::string Options::help(Command command) {
  std::ostringstream text;
  text << describe(command, true);
  return text.str();
}

bool Options::on_command_line(const std::string& name) const {
  return has(name) && given_.at(name).origin == "--" + name;
}

void Options::assume(const std::string& name, const std::string& value, const std::string& whose) {
  given_.emplace(name, Given{{value}, fmt::format("{} --{}", whose, name)});
}

void Options::reject(const std::string& name, const std::string& expected) const {
  if (!has(name)) throw InputError(fmt::format("--{}: expected {}, found nothing", name, expected));
  const Given& given = given_.at(name);
  throw InputError(fmt::format("{}: expected {}, found '{}'", given.origin, expected,
                               fmt::join(given.values, " ")));
}

std::vector<std::string> Options::list(const std::string& name) const {
  if (!has(name)) throw InputError(fmt::format("--{} is required", name));
  const std::vector<std::string>& values = given_.at(name).values;
  if (std::ranges::any_of(values, &std::string::empty)) reject(name, "a value");
  return values;
}

std::string Options::text(const std::string& name, std::optional<std::string> fallback) const {
  return !has(name) && fallback ? *std::move(fallback) : list(name).front();
}

Index Options::integer(const std::string& name, Index lowest, Index highest, Index fallback) const {
  if (!has(name)) return fallback;
  const std::optional<Index> value = parse_number<Index>(text(name));
  if (!value || *value < lowest || *value > highest) {
    reject(name, fmt::format("a whole number from {} to {}", lowest, highest));
  }
  return *value;
}

double Options::real(const std::string& name, Range range, double fallback) const {
  if (!has(name)) return fallback;
  // Updates are computed in fp32, so that is where a value must be finite and not vanish.
  const double value = parse_number<double>(text(name)).value_or(NAN);
  const auto narrow = static_cast<float>(value);
  const bool usable = std::isfinite(narrow) && value >= 0;
  if (range == Range::positive && !(usable && narrow > 0)) reject(name, "a number above 0");
  if (range == Range::fraction && !(usable && value < 1))
    reject(name, "a number from 0 to under 1");
  if (!usable) reject(name, "a number of at least 0");
  return value;
}

std::optional<Index> Options::size(const std::string& name) const {
  if (!has(name)) return std::nullopt;
  const std::string typed = in_lower_case(text(name));
  const std::size_t unit_at = std::min(typed.find_first_not_of("0123456789."), typed.size());
  const std::string unit = typed.substr(unit_at);
  double bytes = parse_number<double>(typed.substr(0, unit_at)).value_or(0);
  // A bare number is refused: it means bytes to some programs, and mebibytes to Slurm.
  for (const std::string prefix : {"", "k", "m", "g", "t"}) {
    const bool matches =
        unit == prefix + "b" || (!prefix.empty() && (unit == prefix || unit == prefix + "ib"));
    if (matches && bytes >= 1 && bytes < 0x1p60) return static_cast<Index>(bytes);
    bytes *= 1024;
  }
  reject(name, "a size with a unit, such as 512M or 40G");
}

std::optional<std::chrono::duration<double>> Options::duration(const std::string& name) const {
  if (!has(name)) return std::nullopt;
  const std::optional<double> seconds = parse_duration(in_lower_case(text(name)));
  if (!seconds) reject(name, "a duration with a unit, such as 90s, 3h50m or 03:50:00");
  return std::chrono::duration<double>(*seconds);
}

std::string Options::path() const {
  if (paths_.empty()) throw InputError("expected the PATH of a checkpoint or of a run");
  return paths_.front();
}

int Options::threads() const {
  constexpr int most = 512;
  return static_cast<int>(integer("threads", 1, most, std::min(processors_, most)));
}

bool Options::asks_for_gpu() const {
  return has("device") ? choice("device", {"cpu", "cuda"}) == 1 : !Device::shares_host_memory();
}

bool Options::flag(const std::string& name, bool fallback) const {
  return has(name) ? choice(name, {"true", "false"}) == 0 : fallback;
}

std::size_t Options::choice(const std::string& name,
                            const std::vector<std::string>& choices) const {
  const std::string value = in_lower_case(text(name, choices.front()));
  const auto found = std::ranges::find(choices, value);
  if (found != choices.end()) return found - choices.begin();
  if (choices.size() == 1) reject(name, choices.front() + ", the only value in this build");
  reject(name, fmt::format("{} or {}", fmt::join(choices.begin(), choices.end() - 1, ", "),
                           choices.back()));
}

}  // namespace lockstep
