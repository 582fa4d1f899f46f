#include "io/text/ordered_json.hpp"

#include <map>

namespace lockstep {
namespace {

/// Takes the events of the library's parser. It stops at the limits that `parse_json` states.
class OrderedBuilder {
 public:
  explicit OrderedBuilder(bool spells_floats) : spells_floats_(spells_floats) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& spelling) {
    return spells_floats_ ? add(spelling) : add(value);
  }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(OrderedJson::binary_t&) { return false; }
  bool start_object(std::size_t) { return open(); }
  bool key(std::string& name) {
    open_.back().members.emplace_back(std::move(name), nullptr);
    return true;
  }
  bool end_object() { return close(object_of(std::move(open_.back().members))); }
  bool start_array(std::size_t) { return open(); }
  bool end_array() { return close(std::move(open_.back().items)); }
  static bool parse_error(std::size_t, const std::string&, const OrderedJson::exception&) {
    return false;
  }

  OrderedJson take() { return std::move(open_.front().items.front()); }

 private:
  struct Container {
    OrderedJson::array_t items;
    JsonMembers members;
  };
  static constexpr std::size_t deepest = 100;
  static constexpr Index most_commas = Index{1} << 22;

  bool add(OrderedJson value) {
    auto& [items, members] = open_.back();
    if (members.empty()) {
      items.push_back(std::move(value));
    } else {
      members.back().second = std::move(value);
    }
    return items.size() + members.size() == 1 || ++commas_ < most_commas;
  }
  bool open() {
    open_.emplace_back();
    return open_.size() <= deepest + 1;
  }
  bool close(OrderedJson value) {
    open_.pop_back();
    return add(std::move(value));
  }

  bool spells_floats_;
  std::vector<Container> open_{1};  ///< The first one receives the whole value.
  Index commas_ = 0;
};

OrderedJson build_in_order(std::string_view text, Index first_line, bool spells_floats) {
  OrderedBuilder builder(spells_floats);
  if (text.find('\0') == std::string_view::npos && OrderedJson::sax_parse(text, &builder)) {
    return builder.take();
  }
  return parse_json(text, first_line);  // It says what is wrong.
}

}  // namespace

OrderedJson parse_ordered_json(std::string_view text, Index first_line) {
  return build_in_order(text, first_line, false);
}

OrderedJson parse_ordered_object(std::string_view text, Index first_line) {
  OrderedJson value = parse_ordered_json(text, first_line);
  if (!value.is_object()) throw InputError("expected a JSON object, found " + excerpt(value));
  return value;
}

OrderedJson parse_with_spelled_floats(std::string_view text) {
  return build_in_order(text, 1, true);
}

OrderedJson object_of(JsonMembers members) {
  constexpr std::size_t few = 16;
  OrderedJson value = OrderedJson::object();
  auto& object = value.get_ref<OrderedJson::object_t&>();
  object.reserve(members.size());  // Growing would copy every value.
  std::map<std::string_view, OrderedJson*> by_name;
  for (JsonMembers::value_type& entry : members) {
    const std::string& name = entry.first;
    OrderedJson& member = entry.second;
    if (members.size() <= few) {
      object[name] = std::move(member);
      continue;
    }
    OrderedJson*& place = by_name[name];
    if (place == nullptr) place = &object.emplace_back(name, nullptr).second;
    *place = std::move(member);
  }
  return value;
}

std::string spaced_json(const OrderedJson& value) {
  if (!value.is_structured()) return value.dump();
  std::string text(1, value.is_array() ? '[' : '{');
  for (const auto& item : value.items()) {
    if (text.size() > 1) text += ", ";
    if (value.is_object()) text.append(OrderedJson(item.key()).dump()).append(": ");
    text += spaced_json(item.value());
  }
  return text + (value.is_array() ? ']' : '}');
}

}  // namespace lockstep
