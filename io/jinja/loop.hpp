#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "io/jinja/value.hpp"

namespace lockstep::jinja {

/// The variable `loop`. As in Jinja, an item meets the loop's condition only when it is needed,
/// so the body can change what the condition sees.
class Loop {
 public:
  using Condition = std::function<bool(const Value&)>;

  /// `node` and `scope` say what `loop(items)` runs again, and where.
  Loop(const Value& iterable, Condition condition, const Node& node, std::size_t scope,
       Index depth);

  /// Moves to the next item; false if there is none.
  bool advance() { return has_item(++index_); }
  const Value& item() const { return items()[index_]; }
  Index index() const { return index_; }
  Index length();
  Value attribute(std::string_view name);
  bool has_changed(const Value& value);

  const Node& node() const { return node_; }
  std::size_t scope() const { return scope_; }
  Index depth() const { return depth_; }

 private:
  const List& items() const { return condition_ ? kept_ : *all_.list(); }
  bool has_item(Index index);

  Value all_;
  Condition condition_;
  const Node& node_;
  std::size_t scope_;
  Index depth_;
  List kept_;
  std::size_t tested_ = 0;
  Index index_ = -1;
  Value last_seen_;
};

}  // namespace lockstep::jinja
