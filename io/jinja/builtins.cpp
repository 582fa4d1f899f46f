#include "io/jinja/builtins.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

#include "io/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {
namespace {

bool is_space(char32_t code_point) {
  const utf8proc_property_t* property = utf8proc_get_property(static_cast<int>(code_point));
  return property->category == UTF8PROC_CATEGORY_ZS ||
         property->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
         property->bidi_class == UTF8PROC_BIDI_CLASS_B ||
         property->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

/// Matches a call by its name and its number of positional arguments.
struct Call {
  const std::string& name;
  const Arguments& arguments;

  bool is(std::string_view wanted, std::size_t count = 0) const {
    return name == wanted && arguments.positional.size() == count && arguments.named.empty();
  }
  const Value& operator[](std::size_t i) const { return arguments.positional[i]; }

  [[noreturn]] void refuse(const char* kind, const std::string& subject = "") const {
    const std::size_t count = arguments.positional.size() + arguments.named.size();
    throw InputError(fmt::format("the {} '{}' with {} arguments{} is not supported", kind, name,
                                 count, subject.empty() ? "" : " on " + subject));
  }
};

Value pairs_of(const Value& mapping) {
  Value pairs = Value::array();
  for (const auto& item : mapping.items())
    pairs.push_back(Value::array({item.key(), item.value()}));
  return pairs;
}

std::string join(const Value& items, const std::string& separator) {
  std::string text;
  for (std::size_t i = 0; i < items.size(); ++i) {
    text += (i > 0 ? separator : "") + to_text(items[i]);
    if (text.size() > longest_text) throw InputError("a string grew past 256 MiB");
  }
  return text;
}

Value split(std::string_view text, const std::string& separator) {
  if (separator.empty()) throw InputError("an empty separator is not supported");
  Value parts = Value::array();
  for (std::size_t at = text.find(separator); at != std::string_view::npos;
       at = text.find(separator)) {
    const bool was_marked = text.substr(0, at).ends_with(plain_mark);
    parts.push_back(text.substr(0, was_marked ? at - 1 : at));
    text.remove_prefix(at + separator.size());
  }
  parts.push_back(text);
  return parts;
}

Value call_string_method(const Call& call, const std::string& text) {
  if (call.is("strip")) return strip(text, true, true);
  if (call.is("lstrip")) return strip(text, true, false);
  if (call.is("rstrip")) return strip(text, false, true);
  for (const Value& argument : call.arguments.positional) {
    if (!argument.is_string())
      call.refuse("method", fmt::format("a string and {}", type_of(argument)));
  }
  if (call.is("startswith", 1)) return unmarked(text).starts_with(unmarked(to_text(call[0])));
  if (call.is("endswith", 1)) return unmarked(text).ends_with(unmarked(to_text(call[0])));
  if (call.is("split", 1)) return split(text, to_text(call[0]));
  if (call.is("replace", 2)) return join(split(text, to_text(call[0])), to_text(call[1]));
  call.refuse("method", "a string");
}

}  // namespace

std::string_view strip(std::string_view text, bool left, bool right) {
  std::size_t begin = text.size();
  std::size_t end = 0;
  for (std::size_t at = 0; at < text.size();) {
    char32_t code_point = 0;
    const std::size_t length = first_character(text.substr(at), code_point);
    const std::size_t next = at + std::max<std::size_t>(length, 1);
    if (length == 0 || !is_space(code_point)) {
      begin = std::min(begin, at);
      end = next;
    }
    at = next;
  }
  if (right) text = text.substr(0, end);
  return left ? text.substr(std::min(begin, text.size())) : text;
}

Value call_function(const std::string& name, const Arguments& arguments) {
  const Call call{name, arguments};
  if (call.is("raise_exception", 1)) throw InputError("the template refuses: " + to_text(call[0]));
  if (name == "namespace" && arguments.positional.empty()) {
    Value fields = Value::object();
    for (const auto& [key, value] : arguments.named) fields[key] = value;
    return fields;
  }
  call.refuse("function");
}

Value call_method(const std::string& name, const Value& subject, const Arguments& arguments) {
  const Call call{name, arguments};
  if (subject.is_string()) return call_string_method(call, to_text(subject));
  if (subject.is_object() && call.is("items")) return pairs_of(subject);
  if (subject.is_object() && (call.is("get", 1) || call.is("get", 2))) {
    Value found = element_of(subject, call[0]);
    if (!found.is_discarded()) return found;
    return call.is("get", 2) ? call[1] : Value();
  }
  call.refuse("method", type_of(subject));
}

Value apply_filter(const std::string& name, const Value& subject, const Arguments& arguments) {
  const Call call{name, arguments};
  if (call.is("trim")) return strip(to_text(subject), true, true);
  if (call.is("string")) return to_text(subject);
  if (call.is("replace", 2)) return call_string_method(call, to_text(subject));
  if (call.is("length") || call.is("count")) return static_cast<Index>(items_of(subject).size());
  if (call.is("list")) return items_of(subject);
  if (call.is("first")) return element_of(items_of(subject), 0);
  if (call.is("last")) return element_of(items_of(subject), -1);
  if (call.is("join")) return join(items_of(subject), "");
  if (call.is("join", 1)) return join(items_of(subject), to_text(call[0]));
  if (call.is("default", 1)) return subject.is_discarded() ? call[0] : subject;
  if (call.is("items") && subject.is_object()) return pairs_of(subject);
  call.refuse("filter", type_of(subject));
}

bool passes_test(const std::string& name, const Value& subject, const Arguments& arguments) {
  const Call call{name, arguments};
  if (call.is("defined")) return !subject.is_discarded();
  if (call.is("undefined")) return subject.is_discarded();
  if (call.is("none")) return subject.is_null();
  if (call.is("true")) return subject == true;
  if (call.is("false")) return subject == false;
  if (call.is("string")) return subject.is_string();
  if (call.is("mapping")) return subject.is_object();
  if (call.is("iterable"))
    return subject.is_structured() || subject.is_string() || subject.is_discarded();
  call.refuse("test");
}

}  // namespace lockstep::jinja
