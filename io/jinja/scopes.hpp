#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "io/jinja/budget.hpp"
#include "io/jinja/value.hpp"
#include "model/core/errors.hpp"

namespace lockstep::jinja {

/// The variables of a rendering, by the numbers of their names. A scope sees those of its parent,
/// which for a macro is where it was defined, not where it is called.
class Scopes {
 public:
  /// The innermost scope, for as long as it lives.
  class Inner {
   public:
    Inner(Scopes& scopes, std::size_t parent) : scopes_(scopes) {
      scopes.open_.push_back({parent, scopes.variables_.size(), ++scopes.opened_});
    }
    explicit Inner(Scopes& scopes) : Inner(scopes, scopes.innermost()) {}
    Inner(const Inner&) = delete;
    Inner& operator=(const Inner&) = delete;
    ~Inner() {
      scopes_.variables_.resize(scopes_.open_.back().first_variable);
      scopes_.open_.pop_back();
    }

   private:
    Scopes& scopes_;
  };

  Scopes() { variables_.reserve(32); }

  std::size_t innermost() const { return open_.size() - 1; }

  /// No other scope of the rendering has the innermost one's.
  std::size_t serial() const { return open_.back().serial; }
  std::size_t with_serial(std::size_t serial) const {
    const auto found = std::ranges::lower_bound(open_, serial, {}, &Scope::serial);
    if (found == open_.end() || found->serial != serial) {
      throw InputError("a macro is called after the block that defined it has ended");
    }
    return found - open_.begin();
  }

  /// Null if no visible scope has it. It is valid until the next `set`.
  const Value* find(std::size_t symbol) {
    for (std::size_t scope = innermost();; scope = open_[scope].parent) {
      if (const Value* found = find_in(scope, symbol); found != nullptr || scope == 0) return found;
    }
  }

  void set(std::size_t symbol, Value value) {
    if (Value* found = find_in(innermost(), symbol)) {
      *found = std::move(value);
    } else {
      variables_.emplace_back(symbol, std::move(value));
    }
  }

 private:
  struct Scope {
    std::size_t parent;
    std::size_t first_variable;
    std::size_t serial;
  };

  Value* find_in(std::size_t scope, std::size_t symbol) {
    const std::size_t begin = open_[scope].first_variable;
    const std::size_t end =
        scope == innermost() ? variables_.size() : open_[scope + 1].first_variable;
    if (end - begin > 64) Budget::spend(end - begin);
    for (std::size_t i = begin; i < end; ++i) {
      if (variables_[i].first == symbol) return &variables_[i].second;
    }
    return nullptr;
  }

  std::vector<Scope> open_{{0, 0, 0}};
  std::size_t opened_ = 0;
  std::vector<std::pair<std::size_t, Value>> variables_;
};

}  // namespace lockstep::jinja
