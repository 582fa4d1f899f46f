#include "io/tokenizer/framing.hpp"

#include <algorithm>

#include "io/tokenizer/steps.hpp"
#include "io/tokenizer/vocabulary.hpp"

namespace lockstep {
namespace {

Framing::Layout layout_of(const Json& items, const Json& special_tokens, int texts) {
  Framing::Layout layout;
  std::vector<int> seen;
  for (const Json& item : items) {
    const bool is_text = item.contains("Sequence");
    const Json& fields = item.at(is_text ? "Sequence" : "SpecialToken");
    const auto name = fields.at("id").get<std::string>();
    Framing::Part& part = layout.emplace_back();
    part.type = fields.value("type_id", Json(0)) == 0 ? 0 : 1;
    if (is_text) {
      part.text = seen.emplace_back(name == "A" ? 0 : 1);
    } else {
      for (const Json& id : special_tokens.at(name).at("ids"))
        part.ids.push_back(tokenizing::token_id(id));
    }
  }
  std::ranges::sort(seen);
  if (seen != (texts == 1 ? std::vector{0} : std::vector{0, 1})) {
    throw InputError("post_processor: expected each text once, found " + excerpt(items));
  }
  return layout;
}

/// Puts what `inner` makes of one text in the place of that text in `outer`.
Framing::Layout wrapped(const Framing::Layout& outer, const Framing::Layout& inner) {
  Framing::Layout layout;
  for (const Framing::Part& part : outer) {
    if (part.text) {
      layout.insert(layout.end(), inner.begin(), inner.end());
    } else {
      layout.push_back(part);
    }
  }
  return layout;
}

void read_processor(const Json& processor, Framing& framing) {
  const Json& type = processor.at("type");
  if (type == "TemplateProcessing") {
    const Json& tokens = processor.at("special_tokens");
    framing.single = wrapped(layout_of(processor.at("single"), tokens, 1), framing.single);
    if (processor.contains("pair")) framing.pair = layout_of(processor.at("pair"), tokens, 2);
  } else if (type == "BertProcessing" || type == "RobertaProcessing") {
    const Token start = tokenizing::token_id(processor.at("cls").at(1));
    const Token end = tokenizing::token_id(processor.at("sep").at(1));
    const bool is_bert = type == "BertProcessing";
    const int second_type = is_bert ? 1 : 0;
    framing.pair = framing.single = {{{start}, {}, 0}, {{}, 0, 0}, {{end}, {}, 0}};
    if (!is_bert) framing.pair.push_back({{end}, {}, 0});
    framing.pair.push_back({{}, 1, second_type});
    framing.pair.push_back({{end}, {}, second_type});
  } else if (type != "ByteLevel") {
    tokenizing::refuse_step("post_processor", processor);
  }
}

std::vector<Token> tokens_beside_text(const Framing::Layout& layout, bool after) {
  std::vector<Token> ids;
  bool is_past_text = false;
  for (const Framing::Part& part : layout) {
    is_past_text = is_past_text || part.text;
    if (is_past_text == after) ids.insert(ids.end(), part.ids.begin(), part.ids.end());
  }
  return ids;
}

}  // namespace

Framing::Framing(const Json& post_processor) {
  for (const Json& step : tokenizing::steps_of(post_processor, "processors")) {
    read_processor(step, *this);
  }
}

std::vector<Token> Framing::before_text() const { return tokens_beside_text(single, false); }
std::vector<Token> Framing::after_text() const { return tokens_beside_text(single, true); }

}  // namespace lockstep
