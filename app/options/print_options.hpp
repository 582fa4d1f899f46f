#pragma once

#include "app/options/option.hpp"

namespace lockstep {

struct PrintOptions {
  enum class Form { automatic, text, json };
  Form form = {};

  void declare(OptionList& list) {
    list.start(Section::general);
    list.add("print", form,
             value_types::choice<Form>(
                 {{"auto", Form::automatic}, {"text", Form::text}, {"json", Form::json}}),
             "Results as text or as JSON; auto is text on a terminal")
        .by_default("auto");
  }

  bool wants_text(bool has_terminal) const {
    return form == Form::automatic ? has_terminal : form == Form::text;
  }
};

}  // namespace lockstep
