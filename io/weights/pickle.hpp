#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "io/weights/cursor.hpp"

namespace lockstep {

/// A Python pickle as inert data. What Python would import or call is only written down.
class Pickle {
 public:
  struct Value {
    enum class Kind {
      other,       ///< None, or a number that is no Index.
      integer,     ///< `number`; booleans too.
      string,      ///< `text`
      sequence,    ///< `items`
      dictionary,  ///< `items`: key, value, key, value, ...
      global,      ///< `text`, as "module.name".
      call,        ///< The global `text`, with the arguments `items`.
      reference,   ///< A persistent id, with the fields `items`.
    };

    Kind kind = Kind::other;
    Index number = 0;
    std::string text = {};
    std::vector<const Value*> items = {};
  };

  /// Reads up to the STOP instruction. A global that `is_known` rejects is refused by name.
  Pickle(FileCursor& cursor, const std::function<bool(const std::string&)>& is_known);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  /// Values may hold themselves, so do not follow `items` without a bound.
  const Value& root() const { return *root_; }

 private:
  std::deque<Value> values_;
  const Value* root_;
};

}  // namespace lockstep
