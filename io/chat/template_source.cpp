#include "io/chat/template_source.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "io/chat/plain_templates.hpp"
#include "io/text/ordered_json.hpp"
#include "io/text/text.hpp"
#include "io/tokenizer/tokenizer_files.hpp"

namespace lockstep {
namespace {

constexpr std::string_view chatml = R"({%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
{%- endif %}
)";

constexpr std::string_view chatml_with_tools =
    R"({%- set has_system = messages[0].role == 'system' %}
{%- if tools %}
    {{- '<|im_start|>system\n' + (messages[0].content + '\n\n' if has_system else '') + '<tools>\n' }}
    {%- for tool in tools %}
        {{- (tool.function or tool) | tojson + '\n' }}
    {%- endfor %}
    {{- '</tools><|im_end|>\n' }}
{%- endif %}
{%- for message in (messages[1:] if tools and has_system else messages) %}
    {{- '<|im_start|>' + message.role + '\n' }}
    {%- if message.reasoning_content %}
        {{- '<think>\n' + message.reasoning_content + '\n</think>\n\n' }}
    {%- endif %}
    {{- message.content or '' }}
    {%- for call in message.tool_calls or [] %}
        {%- set called = call.function or call %}
        {{- '\n' if message.content or not loop.first else '' }}
        {{- '<tool_call>\n{"name": ' + called.name | tojson + ', "arguments": ' }}
        {{- called.arguments if called.arguments is string else called.arguments | tojson }}
        {{- '}\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
{%- endif %}
)";

// Jinja drops the line end after a statement.
constexpr std::string_view end_pin = "{% set eos_token = ";
constexpr std::string_view clock_pin = "{% set strftime_now = no_clock %}\n";

/// As a part of another template: Jinja drops a line end only at the very end of a whole one.
std::string_view as_inner_template(std::string_view source) {
  return source.substr(0, source.size() - (source.ends_with('\n') ? 1 : 0));
}

/// The start of a template that keeps all that `source` writes in a variable.
std::string keeping_its_text(std::string_view source) {
  return fmt::format("{{% set whole_text %}}\n{}{{% endset %}}", as_inner_template(source));
}

std::string_view without_pins(std::string_view source) {
  while (source.starts_with(end_pin) || source.starts_with(clock_pin)) {
    source.remove_prefix(std::min(source.find('\n'), source.size() - 1) + 1);
  }
  return source;
}

std::string as_jinja_literal(const OrderedJson& value) {
  if (!value.is_structured()) return value.is_null() ? "none" : value.dump();
  std::vector<std::string> items;
  for (const auto& item : value.items()) {
    items.push_back(value.is_object() ? Json(item.key()).dump() + ": " : "");
    items.back() += as_jinja_literal(item.value());
  }
  return fmt::format(fmt::runtime(value.is_object() ? "{{{} }}" : "[{}]"), fmt::join(items, ", "));
}

std::string in_template_file(const Path& path) {
  std::string text = with_plain_line_ends(read_text(path));
  if (text.empty()) throw InputError(fmt::format("chat template in {} is empty", path.string()));
  return text;
}

/// `templates` is one, which is the default, or a list of named ones.
std::string named_template(const Json& templates, const Path& path, const std::string& name) {
  const std::optional<std::string> text = reading_json(path, [&]() -> std::optional<std::string> {
    if (templates.is_array()) {
      for (const Json& named : templates) {
        if (named.at("name") == name) return named.at("template");
      }
      if (name == "default")
        throw InputError(
            "chat_template has no entry named default; choose one with --template FILE");
    }
    if (templates.is_null() || name != "default") return std::nullopt;
    return templates.get<std::string>();
  });
  if (text == "") throw InputError(fmt::format("chat template in {} is empty", path.string()));
  return with_plain_line_ends(text.value_or(""));
}

/// transformers takes the template named `tool_use` for a chat with tools.
std::string with_template_for_tools(const std::string& usual, const std::string& for_tools) {
  if (for_tools.empty()) return usual;
  return fmt::format(
      "{{% if tools is defined and tools is not none %}}\n{}{{% else %}}\n{}{{% endif %}}",
      as_inner_template(for_tools), as_inner_template(usual));
}

std::string template_of_model(const Path& folder, const Json& templates, bool seeks_tools,
                              std::string& origin) {
  const Path file = folder / "chat_template.jinja";
  const Path settings = folder / "tokenizer_config.json";
  const Path tools_file = folder / "additional_chat_templates" / "tool_use.jinja";
  origin = "chat template in " + (is_present(file) ? file : settings).string();
  std::string usual =
      is_present(file) ? in_template_file(file) : named_template(templates, settings, "default");
  // Models that also take images may keep theirs only here.
  if (const Path processors = folder / "chat_template.json";
      usual.empty() && is_present(processors)) {
    origin = "chat template in " + processors.string();
    return named_template(field_of(read_json_object(processors), "chat_template"), processors,
                          "default");
  }
  if (usual.empty() || !seeks_tools) return usual;
  if (is_present(tools_file)) return with_template_for_tools(usual, in_template_file(tools_file));
  if (is_present(file)) return usual;
  return with_template_for_tools(usual, named_template(templates, settings, "tool_use"));
}

std::string template_of_other_model(const Path& folder, std::string& origin) {
  const Path settings = folder / "tokenizer_config.json";
  const Json templates =
      is_present(settings) ? field_of(read_json_object(settings), "chat_template") : Json();
  std::string text = template_of_model(folder, templates, true, origin);
  if (!text.empty()) return text;
  throw InputError(fmt::format("--template: {} has no chat template", folder.string()));
}

/// Empty for a plain template.
std::string chosen_text(const EncoderSettings& encoding, TemplateSource& source) {
  const std::string& name = encoding.chat_template;
  if (!encoding.template_text.empty()) {
    source.origin = "chat template in the token file";
    return encoding.template_text;
  }
  if (name == "auto") return source.own_text;
  source.origin = "--template " + name;
  if (name == "chatml") return std::string(chatml);
  if (name == "chatml-tools") return std::string(chatml_with_tools);
  if (!encoding.uses_template_file()) return "";
  std::error_code unreadable;
  if (is_directory(Path(name), unreadable)) return template_of_other_model(name, source.origin);
  source.origin = "chat template in " + name;
  return in_template_file(name);
}

}  // namespace

TemplateSource TemplateSource::choose(const Path& folder, const EncoderSettings& encoding,
                                      const TokenizerFiles& files) {
  TemplateSource source;
  const auto unless_unreadable = [&](const auto& action) {
    try {
      action();
    } catch (const InputError& error) {
      source.problem = error.what();
    }
  };
  unless_unreadable([&] {
    source.own_text = template_of_model(folder, files.chat_templates,
                                        !encoding.follows_first_release, source.origin);
  });
  if (encoding.names_template()) source.problem.clear();
  source.is_missing = !encoding.names_template() && source.own_text.empty();

  std::string text;
  unless_unreadable([&] { text = chosen_text(encoding, source); });
  source.is_alpaca = text.empty() ? encoding.chat_template == "alpaca"
                                  : text == plain_template_in_jinja(files, true);
  if (text.empty() || source.is_alpaca || text == plain_template_in_jinja(files, false))
    return source;

  const std::string defaults = argument_defaults(encoding.template_args);
  if (!without_pins(text).starts_with(defaults)) text.insert(0, defaults);
  // An export holds the template that it was trained with, with what its variables were then.
  const std::string_view own = without_pins(source.own_text);
  source.text = own == text || own.starts_with(keeping_its_text(text)) ? source.own_text : text;
  return source;
}

std::string argument_defaults(const std::string& template_args) {
  std::string lines;
  if (template_args.empty()) return lines;
  const OrderedJson arguments = parse_ordered_object(template_args);
  for (const auto& item : arguments.items()) {
    lines += fmt::format("{{% set {0} = {0} if {0} is defined and {0} is not none else {1} %}}\n",
                         item.key(), as_jinja_literal(item.value()));
  }
  return lines;
}

std::string with_pinned_variables(const std::string& source,
                                  const std::optional<std::string>& end_token, bool has_no_clock) {
  const auto mentions = [&](std::string_view word) {
    return source.find(word) != std::string::npos;
  };
  std::string pins;
  if (end_token && mentions("eos_token"))
    pins = fmt::format("{}{} %}}\n", end_pin, Json(*end_token).dump());
  if (has_no_clock && mentions("strftime_now") && !mentions(clock_pin)) pins += clock_pin;
  return pins.empty() ? source : pins.append(without_mark(source));
}

std::string with_prompt_ending(const std::string& source, const std::string& unwanted,
                               const std::string& wanted) {
  return keeping_its_text(source) +
         fmt::format(
             "{{% set unlearned = {} %}}{{{{ whole_text[:-(unlearned | length)] + {} if "
             "add_generation_prompt and whole_text.endswith(unlearned) else whole_text }}}}",
             Json(unwanted).dump(), Json(wanted).dump());
}

}  // namespace lockstep
