// Jinja's tests: what follows `is`.

#include "io/jinja/call.hpp"
#include "io/jinja/letter_case.hpp"
#include "io/jinja/operators.hpp"
#include "io/jinja/printing.hpp"

namespace lockstep::jinja {
namespace {

template <bool (*holds)(const Value&)>
Builtin property() {
  return {{}, [](const Value& subject, const Call&) -> Value { return holds(subject); }};
}

template <Operator operation>
Builtin comparison() {
  return {{"other"}, [](const Value& subject, const Call& call) {
            if (call.positional.empty()) call.refuse("test");
            return apply_operator(operation, subject, call[0]);
          }};
}

bool leaves(const Value& subject, const Value& divisor, int remainder) {
  return are_equal(apply_operator(Operator::modulo, subject, divisor), remainder);
}

/// Python's `is`. It is used for none and the booleans, of which there is one each.
Value is_same_object(const Value& subject, const Call& call) {
  const Value& other = call[0];
  if (subject.list() || subject.mapping())
    return subject.list() == other.list() && subject.mapping() == other.mapping();
  return !subject.is_undefined() && !subject.boolean() == !other.boolean() &&
         !subject.real() == !other.real() && are_equal(subject, other);
}

bool is_defined(const Value& value) { return !value.is_undefined(); }
bool is_undefined(const Value& value) { return value.is_undefined(); }
bool is_none(const Value& value) { return value.is_none(); }
bool is_boolean(const Value& value) { return value.boolean(); }
bool is_exactly_true(const Value& value) { return value.boolean() && *value.boolean(); }
bool is_exactly_false(const Value& value) { return value.boolean() && !*value.boolean(); }
bool is_integer(const Value& value) { return value.integer(); }
bool is_float(const Value& value) { return value.real(); }
bool is_number(const Value& value) { return real_in(value).has_value(); }
bool is_string(const Value& value) { return value.string(); }
bool is_markup(const Value& value) { return value.subtype() == Subtype::markup; }
bool is_mapping(const Value& value) { return value.mapping(); }
bool is_sequence(const Value& value) {
  return is_indexed(value) || value.mapping() || value.is_undefined();
}
bool is_iterable(const Value& value) { return is_sequence(value) || value.list() || value.loop(); }
bool is_callable(const Value& value) {
  return value.callable() || value.loop() || value.is_undefined();
}
bool is_lower(const Value& value) { return is_in_case(to_text(value), Case::lower); }
bool is_upper(const Value& value) { return is_in_case(to_text(value), Case::upper); }
bool is_odd(const Value& value) { return leaves(value, 2, 1); }
bool is_even(const Value& value) { return leaves(value, 2, 0); }

const Builtins& predicates() {
  static const Builtins table{
      {"defined", property<is_defined>()},
      {"undefined", property<is_undefined>()},
      {"none", property<is_none>()},
      {"boolean", property<is_boolean>()},
      {"true", property<is_exactly_true>()},
      {"false", property<is_exactly_false>()},
      {"integer", property<is_integer>()},
      {"float", property<is_float>()},
      {"number", property<is_number>()},
      {"string", property<is_string>()},
      {"escaped", property<is_markup>()},
      {"mapping", property<is_mapping>()},
      {"sequence", property<is_sequence>()},
      {"iterable", property<is_iterable>()},
      {"callable", property<is_callable>()},
      {"lower", property<is_lower>()},
      {"upper", property<is_upper>()},
      {"odd", property<is_odd>()},
      {"even", property<is_even>()},
      {"==", comparison<Operator::equal>()},
      {"eq", comparison<Operator::equal>()},
      {"equalto", comparison<Operator::equal>()},
      {"!=", comparison<Operator::unequal>()},
      {"ne", comparison<Operator::unequal>()},
      {"<", comparison<Operator::less>()},
      {"lt", comparison<Operator::less>()},
      {"lessthan", comparison<Operator::less>()},
      {"<=", comparison<Operator::at_most>()},
      {"le", comparison<Operator::at_most>()},
      {">", comparison<Operator::greater>()},
      {"gt", comparison<Operator::greater>()},
      {"greaterthan", comparison<Operator::greater>()},
      {">=", comparison<Operator::at_least>()},
      {"ge", comparison<Operator::at_least>()},
      {"in", comparison<Operator::in>()},
      {"sameas", {{"other"}, is_same_object}},
      {"divisibleby", {{"num"}, [](const Value& subject, const Call& call) -> Value {
                         return leaves(subject, call[0], 0);
                       }}}};
  return table;
}

}  // namespace

bool passes_test(const Value& subject, Call call) {
  const std::optional<Value> result = run_builtin(predicates(), subject, call);
  if (!result) call.refuse("test");
  return is_true(result.value());
}

}  // namespace lockstep::jinja
