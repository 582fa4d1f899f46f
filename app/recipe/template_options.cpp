#include "app/recipe/template_options.hpp"

#include "io/system/file.hpp"

namespace lockstep {
namespace {

ValueType<std::string> template_choice() {
  const auto is_file = [](const std::string& name) {
    return EncoderSettings{.chat_template = name}.uses_template_file();
  };
  return {"auto|none|alpaca|FILE",
          [=](const TypedValue& typed) {
            std::error_code unreadable;
            if (is_file(typed.text()) && !is_regular_file(Path(typed.text()), unreadable))
              typed.reject("auto, none, alpaca or a Jinja file");
            return typed.text();
          },
          [=](const std::string& name) {
            return text_as_yaml(is_file(name) ? absolute(Path(name)).string() : name);
          },
          {"auto", "none", "alpaca"}};
}

}  // namespace

void declare_template(OptionList& list, EncoderSettings& encoding) {
  using namespace value_types;
  list.add("template", encoding.chat_template, template_choice(),
           "Chat template; auto is the model's, if any")
      .by_default("auto")
      .compared_by_contents();
  list.add("parse-special-tokens", encoding.parses_special_tokens, boolean(),
           "Take a special token's spelling in the data for that token")
      .by_default("false")
      .omitted_at_default();
}

}  // namespace lockstep
