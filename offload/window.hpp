#pragma once

#include <vector>

#include "offload/channel.hpp"

namespace lockstep {

/// Device memory through which numbered items pass, whether their home is another tier or other
/// ranks. Even items lie at one end and odd ones at the other, so it is just large enough for any
/// two neighbours: one in use, and one that is arriving or leaving.
///
/// Whatever is started on an item runs after all that was started on its memory before.
class Window {
 public:
  /// `sizes` are in bytes, by item. `home` is the tier that items come from and go to. The
  /// last `apart` items have memory of their own.
  Window(CopyEngine& engine, const std::string& purpose, std::vector<Index> sizes, Tier home,
         int apart = 0);

  Extent place_of(int item) const;
  bool share_memory(int one, int other) const;
  /// Whether claiming any later item would overwrite this one.
  bool is_overwritten_later(int item) const;

  bool holds(int item) const;
  /// Gives the item its place, with undefined contents, and forgets what lay there.
  void claim(int item);
  void forget(int item) { tenant(item).item = nothing; }
  void forget_all();

  /// These need a claimed item, and return their own end.
  Event clear(int item, const Extent& part);
  Event fetch(int item, std::vector<Copy> copies, const Event& stored = {},
              Narrowing narrowing = {});
  Event release(int item, std::vector<Copy> copies, Narrowing narrowing = {});
  /// For other streams: `start` takes the event to start after, and returns its work's end.
  template <class Start>
  Event then(int item, const Start& start) {
    Event& busy = tenant(item).busy;
    return busy = start(busy);
  }

  /// The end of all that was started on an item, or on any.
  Event end_of(int item) { return tenant(item).busy; }
  Event end() const;

 private:
  static constexpr int nothing = -1;
  /// An item, or a forgotten one whose transfers may still be running.
  struct Tenant {
    int item = nothing;
    Extent place;
    Event busy;
  };

  Tenant& tenant(int item);

  std::vector<Index> sizes_;
  int taking_turns_;
  Index shared_bytes_;
  bool poisons_;
  Extent memory_;
  std::vector<Tenant> tenants_;
  Channel inward_;
  Channel outward_;
};

}  // namespace lockstep
