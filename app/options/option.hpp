#pragma once

#include <deque>
#include <optional>
#include <set>
#include <tuple>

#include "app/options/command.hpp"
#include "app/options/value_types.hpp"

namespace lockstep {

/// Where the help lists an option. It also decides which commands take it.
enum class Section {
  general,
  model,
  lora,
  data,
  steps,
  schedule,
  optimizer,
  precision,
  generation,
  post_training,
  layout,
  run,
  plan,
  prepare,
  verify,
  exporting
};

const char* title_of(Section section);

/// All that is known about one option, bound to the field that holds its value. Parsing, config
/// files, `recipe.yaml`, the resume check, the help, the man page and the completions follow from
/// it.
struct Option {
  std::string name;
  std::string placeholder;
  std::vector<std::string> keywords;
  std::string summary;
  Section section;
  std::set<Command> commands;
  /// Parses a value into the field.
  std::function<void(const TypedValue&)> assign;
  /// The field's value, and what a typed value would be there.
  std::function<std::string()> yaml;
  std::function<std::string(const TypedValue&)> yaml_of;

  /// As it would be typed. With none, the field keeps its value.
  std::optional<std::string> default_value = {};
  bool is_required = false;
  bool matters = true;
  bool is_omitted_at_default = false;
  bool names_files = false;
  std::optional<std::string> former_value = {};
  std::string former_value_needs = {};

  Option& by_default(std::string typed);
  Option& required();
  Option& only_for(std::set<Command> takers);
  Option& also_for(Command taker);

  // The rest concerns recipe options. Unless one of these says otherwise, a run records the value,
  // a resume compares it, and a record that lacks it means the default.

  /// For an option that decides nothing in this recipe, or whose value ends up in another's.
  Option& recorded_if(bool condition);
  /// Only keeps `recipe.yaml` short. The resume check does not need it.
  Option& omitted_at_default(bool condition = true);
  /// A resume compares the files' fingerprints, so they may move.
  Option& compared_by_contents();
  /// What runs did before this option existed, or before its default changed, if that is not
  /// today's default. With `beside`, it holds only for records that have that other option.
  Option& formerly(std::string typed, std::string beside = "");

  bool is_list() const { return placeholder.ends_with("..."); }
  bool is_switch() const { return placeholder.empty(); }
  bool applies_to(Command command) const { return commands.contains(command); }
  /// The summary and the default.
  std::string help() const;
  /// Its line of `recipe.yaml`, if it has one.
  std::string recorded_line() const;
  TypedValue as_typed(const std::string& value) const { return {{value}, "--" + name}; }
};

/// Options in the order of their declarations, which is that of the help and of `recipe.yaml`.
class OptionList {
 public:
  /// Of the options that are added from here on.
  void start(Section section) { section_ = section; }

  /// The `field` must outlive the list. It may be an optional, or a narrower integer.
  template <class Field, class Value>
  Option& add(std::string_view name, Field& field, const ValueType<Value>& type,
              std::string_view summary) {
    Option& option = append(name, type.placeholder, type.keywords, summary);
    option.assign = [&field, parse = type.parse](const TypedValue& typed) { field = parse(typed); };
    option.yaml_of = [type](const TypedValue& typed) { return type.to_yaml(type.parse(typed)); };
    option.yaml = [&field, to_yaml = type.to_yaml] {
      if constexpr (requires { field.has_value(); }) {
        return field ? to_yaml(*field) : std::string();
      } else {
        return to_yaml(field);
      }
    };
    return option;
  }

  /// Null if there is none. Of two with one name, it is the one that `command` takes.
  const Option* find(std::string_view name, Command command = Command::train) const;
  auto begin() const { return options_.begin(); }
  auto end() const { return options_.end(); }

 private:
  Option& append(std::string_view name, std::string placeholder, std::vector<std::string> keywords,
                 std::string_view summary);

  Section section_ = Section::general;
  std::deque<Option> options_;
};

/// The options that these structs `declare`, to look things up in. Their fields are never read.
template <class... Settings>
const OptionList& options_declared_by() {
  static std::tuple<Settings...> unread;
  static const OptionList all = [] {
    OptionList list;
    (std::get<Settings>(unread).declare(list), ...);
    return list;
  }();
  return all;
}

}  // namespace lockstep
