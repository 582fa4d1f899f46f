#include "io/jinja/loop.hpp"

#include "io/jinja/operators.hpp"

namespace lockstep::jinja {

Loop::Loop(const Value& iterable, Condition condition, const Node& node, std::size_t scope,
           Index depth)
    : all_(items_of(iterable)),
      condition_(std::move(condition)),
      node_(node),
      scope_(scope),
      depth_(depth) {}

bool Loop::has_item(Index index) {
  while (condition_ && std::ssize(kept_) <= index && tested_ < all_.list()->size()) {
    const Value& next = (*all_.list())[tested_++];
    if (condition_(next)) kept_.push_back(next);
  }
  return index < std::ssize(items());
}

Index Loop::length() {
  has_item(std::ssize(*all_.list()));
  return std::ssize(items());
}

Value Loop::attribute(std::string_view name) {
  if (name == "last") return !has_item(index_ + 1);
  if (name == "index0") return index_;
  if (name == "first") return index_ == 0;
  if (name == "index") return index_ + 1;
  if (name == "previtem") return index_ > 0 ? items()[index_ - 1] : Value();
  if (name == "nextitem") return has_item(index_ + 1) ? items()[index_ + 1] : Value();
  if (name == "length") return length();
  if (name == "revindex") return length() - index_;
  if (name == "revindex0") return length() - index_ - 1;
  if (name == "depth") return depth_ + 1;
  return name == "depth0" ? depth_ : Value();
}

bool Loop::has_changed(const Value& value) {
  return !are_equal(std::exchange(last_seen_, value), value);
}

}  // namespace lockstep::jinja
