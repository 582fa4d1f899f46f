#include "io/jinja/printing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "io/jinja/budget.hpp"
#include "io/jinja/operators.hpp"
#include "io/text/unicode.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

// fmt chooses the shortest digits, and an exponent, exactly where Python does.
std::string real_as_text(double number) {
  if (std::isnan(number)) return "nan";
  std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

bool is_printable(char32_t code) {
  if (code < 0x80) return code >= ' ' && code != 0x7f;
  return code == unicode::stray_byte || unicode::category(code).find_first_of("CZ") != 0;
}

void append_string_literal(std::string& text, std::string_view bytes) {
  Budget::spend(4 * bytes.size());
  const auto holds = [&](char byte) { return bytes.find(byte) != std::string_view::npos; };
  const char quote = holds('\'') && !holds('"') ? '"' : '\'';
  text += quote;
  unicode::for_each_character(bytes, [&](const unicode::Character& each) {
    const auto code = static_cast<std::uint32_t>(each.code);
    if (const std::size_t which = std::string_view("\\\n\r\t").find(each.bytes); which < 4) {
      text.append("\\").push_back("\\nrt"[which]);
    } else if (is_printable(code)) {
      text.append(each.bytes[0] == quote ? "\\" : "").append(each.bytes);
    } else if (code < 0x100) {
      text += fmt::format("\\x{:02x}", code);
    } else {
      text += code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
    }
  });
  text += quote;
}

void append_literal(std::string& text, const Value& value);

void append_list_literal(std::string& text, const Value& value) {
  const List& items = *value.list();
  std::pair<std::string_view, std::string_view> brackets{"[", "]"};
  switch (value.subtype()) {
    case Subtype::plain: break;
    case Subtype::tuple: brackets = {"(", items.size() == 1 ? ",)" : ")"}; break;
    case Subtype::dict_keys: brackets = {"dict_keys([", "])"}; break;
    case Subtype::dict_values: brackets = {"dict_values([", "])"}; break;
    case Subtype::dict_items: brackets = {"dict_items([", "])"}; break;
    default: throw InputError(fmt::format("printing {} is not supported", type_of(value)));
  }
  text += brackets.first;
  for (const Value& item : items) {
    if (&item != items.data()) text += ", ";
    append_literal(text, item);
  }
  text += brackets.second;
}

void append_literal(std::string& text, const Value& value) {
  Budget::spend(sizeof(Value));
  if (value.string()) {
    const bool is_markup = value.subtype() == Subtype::markup;
    if (is_markup) text += "Markup(";
    append_string_literal(text, *value.string());
    if (is_markup) text += ')';
  } else if (value.list()) {
    append_list_literal(text, value);
  } else if (const Mapping* entries = value.mapping()) {
    text += '{';
    for (const auto& entry : *entries) {
      if (&entry != entries->data()) text += ", ";
      append_literal(text, value_of_key(entry.first));
      append_literal(text += ": ", entry.second);
    }
    text += '}';
  } else if (value.integer()) {
    text += std::to_string(*value.integer());
  } else if (value.real()) {
    text += real_as_text(*value.real());
  } else if (value.boolean()) {
    text += *value.boolean() ? "True" : "False";
  } else if (value.is_none() || value.is_undefined()) {
    text += value.is_none() ? "None" : "Undefined";
  } else if (value.callable()) {
    // Python would write its address.
    throw InputError(
        fmt::format("printing {}, '{}', is not supported", type_of(value), value.callable()->name));
  } else {
    throw InputError(fmt::format("printing {} is not supported", type_of(value)));
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value, Index depth) {
    Budget::spend(sizeof(Value));
    if (value.string()) {
      quote(*value.string());
    } else if (value.list() &&
               (value.subtype() == Subtype::plain || value.subtype() == Subtype::tuple)) {
      write_each(*value.list(), "[]", depth, [&](const Value& item) { write(item, depth + 1); });
    } else if (value.mapping()) {
      style_.sorts_keys ? write_entries(sorted(*value.mapping()), depth)
                        : write_entries(*value.mapping(), depth);
    } else if (value.real() && !std::isfinite(*value.real())) {
      text += std::isnan(*value.real()) ? "NaN" : *value.real() > 0 ? "Infinity" : "-Infinity";
    } else if (value.boolean() || value.is_none()) {
      text += value.is_none() ? "null" : *value.boolean() ? "true" : "false";
    } else if (real_in(value)) {
      append_literal(text, value);
    } else {
      throw InputError(fmt::format("cannot write {} as JSON", type_of(value)));
    }
  }

  std::string text;

 private:
  static Mapping sorted(Mapping entries) {
    std::ranges::stable_sort(entries, [](const auto& left, const auto& right) {
      return std::is_lt(order_of(value_of_key(left.first), value_of_key(right.first)));
    });
    return entries;
  }

  void write_entries(const Mapping& entries, Index depth) {
    write_each(entries, "{}", depth, [&](const auto& entry) {
      quote(text_of_key(entry.first));
      put(style_.after_key);
      write(entry.second, depth + 1);
    });
  }

  template <class Items, class Write>
  void write_each(const Items& items, std::string_view brackets, Index depth,
                  const Write& write_one) {
    text += brackets[0];
    for (const auto& item : items) {
      if (&item != items.data()) put(style_.after_item);
      break_line(depth + 1);
      write_one(item);
    }
    if (!items.empty()) break_line(depth);
    text += brackets[1];
  }

  void put(const std::string& bytes) {
    Budget::spend(bytes.size());
    text += bytes;
  }

  void break_line(Index depth) {
    if (!style_.indent) return;
    text += '\n';
    for (Index i = 0; i < depth; ++i) put(style_.indent.value());
  }

  void quote(std::string_view bytes) {
    const auto needs_escape = [&](unsigned char byte) {
      return byte < ' ' || byte == '"' || byte == '\\' || (style_.ensures_ascii && byte >= 0x7f);
    };
    Budget::spend(6 * bytes.size());
    text += '"';
    for (;;) {
      const std::size_t plain = std::ranges::find_if(bytes, needs_escape) - bytes.begin();
      text += bytes.substr(0, plain);
      if (plain == bytes.size()) break;
      const unicode::Character character = unicode::first_of(bytes.substr(plain));
      escape(character);
      bytes.remove_prefix(plain + character.bytes.size());
    }
    text += '"';
  }

  void escape(const unicode::Character& character) {
    const auto code = static_cast<std::uint32_t>(character.code);
    if (const std::size_t which = std::string_view("\"\\\b\f\n\r\t").find(character.bytes);
        which != std::string_view::npos) {
      text.append("\\").push_back("\"\\bfnrt"[which]);
    } else if (code == unicode::stray_byte) {
      text += character.bytes;
    } else if (code < 0x10000) {
      text += fmt::format("\\u{:04x}", code);
    } else {
      text += fmt::format("\\u{:04x}\\u{:04x}", 0xd800 + ((code - 0x10000) >> 10),
                          0xdc00 + (code & 0x3ff));
    }
  }

  const JsonStyle& style_;
};

}  // namespace

void append_text(std::string& text, const Value& value) {
  if (const std::string* bytes = value.string()) {
    Budget::spend(bytes->size());
    text += *bytes;
  } else if (!value.is_undefined()) {
    append_literal(text, value);
  }
}

std::string to_text(const Value& value) {
  std::string text;
  append_text(text, value);
  return text;
}

std::string to_literal(const Value& value) {
  std::string text;
  append_literal(text, value);
  return text;
}

std::string to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value, 0);
  return std::move(writer.text);
}

}  // namespace lockstep::jinja
