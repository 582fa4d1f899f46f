#include "app/recipe/template_options.hpp"

#include <fmt/core.h>

#include <ctime>

#include "io/system/file.hpp"
#include "io/text/ordered_json.hpp"
#include "io/weights/hub_cache.hpp"

namespace lockstep {
namespace {

using TemplateDate = std::optional<std::chrono::year_month_day>;

bool names_template_file(const std::string& name) {
  return EncoderSettings{.chat_template = name}.uses_template_file();
}

std::string parse_template_choice(const TypedValue& typed) {
  const std::string& name = typed.text();
  std::error_code unreadable;
  const bool is_file = is_regular_file(Path(name), unreadable);
  if (is_file && (name == "chatml" || name == "chatml-tools")) return "./" + name;
  if (is_file || !names_template_file(name)) return name;
  try {
    return find_model(name);
  } catch (const InputError&) {
    typed.reject(
        "auto, none, alpaca, chatml, chatml-tools, a Jinja file, or a model's folder or its name "
        "in the Hugging Face cache");
  }
}

ValueType<std::string> template_choice() {
  return {"NAME|FILE|MODEL",
          parse_template_choice,
          [](const std::string& name) {
            return text_as_yaml(names_template_file(name) ? absolute(Path(name)).string() : name);
          },
          {template_names.begin(), template_names.end()}};
}

ValueType<std::string> template_arguments() {
  return {"JSON",
          [](const TypedValue& typed) {
            const OrderedJson arguments =
                in_context(typed.origin, [&] { return parse_ordered_object(typed.text()); });
            for (const char* name : {"messages", "add_generation_prompt"}) {
              if (arguments.contains(name)) typed.reject(fmt::format("no \"{}\"", name));
            }
            for (const auto& argument : arguments.items()) {
              const auto is_in_names = [](unsigned char letter) {
                return std::isalnum(letter) != 0 || letter == '_';
              };
              if (argument.key().empty() || !std::ranges::all_of(argument.key(), is_in_names))
                typed.reject("variables whose names have only letters, digits and underscores");
            }
            return arguments.empty() ? "" : arguments.dump();
          },
          text_as_yaml};
}

std::chrono::year_month_day day_of(const std::tm& time) {
  return std::chrono::year(time.tm_year + 1900) / (time.tm_mon + 1) / time.tm_mday;
}

/// `settle_template` tells today from none.
ValueType<TemplateDate> template_date() {
  return {"YYYY-MM-DD",
          [](const TypedValue& typed) -> TemplateDate {
            if (typed.text() == "today" || typed.text() == "none") return std::nullopt;
            std::tm time{};
            const char* rest = strptime(typed.text().c_str(), "%Y-%m-%d", &time);
            if (rest == nullptr || *rest != '\0' || time.tm_year < 0 || !day_of(time).ok())
              typed.reject("a date such as 2026-01-31, today or none");
            return day_of(time);
          },
          [](const TemplateDate& date) {
            if (!date) return std::string("none");
            return fmt::format("{}-{:02}-{:02}", int{date->year()}, unsigned{date->month()},
                               unsigned{date->day()});
          }};
}

}  // namespace

void declare_template(OptionList& list, EncoderSettings& encoding) {
  list.add(
          "template", encoding.chat_template, template_choice(),
          "Chat template: the model's, none, alpaca, chatml, chatml-tools, a Jinja file or another "
          "model's")
      .by_default("auto")
      .compared_by_contents();
  list.add("template-args", encoding.template_args, template_arguments(),
           R"(Variables for the template, such as {"enable_thinking": false})");
  Option& date = list.add("template-date", encoding.date, template_date(),
                          "The date for a template that writes one; a run keeps its first day")
                     .by_default("today")
                     .recorded_if(encoding.date_matters)
                     .formerly("none");
  date.yaml = [&encoding] { return template_date().to_yaml(encoding.date); };
  list.add("parse-special-tokens", encoding.parses_special_tokens, value_types::boolean(),
           "Take a special token's spelling in the data for that token")
      .by_default("false")
      .recorded_if(encoding.has_chosen_parsing);
}

void settle_template(const Options& options, EncoderSettings& encoding) {
  encoding.has_chosen_parsing = options.has("parse-special-tokens");
  if (options.has("template-date") && options.text("template-date") != "today") return;
  const std::time_t start = options.start();
  std::tm time{};
  encoding.date = day_of(*localtime_r(&start, &time));
}

}  // namespace lockstep
