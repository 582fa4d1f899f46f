#pragma once

#include <functional>
#include <utility>
#include <variant>
#include <vector>

#include "model/parts/mixer.hpp"

namespace lockstep {

using GroupId = int;

/// A stage of a model. Its parameter groups are fetched, and their gradients sent, as a whole.
class Unit {
 public:
  explicit Unit(std::vector<GroupId> groups) : groups_(std::move(groups)) {}
  Unit(const Unit&) = delete;
  Unit& operator=(const Unit&) = delete;
  virtual ~Unit() = default;

  const std::vector<GroupId>& groups() const { return groups_; }
  void set_groups(std::vector<GroupId> groups) { groups_ = std::move(groups); }

  /// Bytes that suffice for any micro-batch up to `size`.
  virtual MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const = 0;

  /// The most terms that one micro-batch adds to any one gradient element. Each chunk after the
  /// first may add one more.
  virtual Index gradient_terms(const MicroBatch& /*batch*/) const { return 1; }

  /// The share of a micro-batch's tokens that each of its weights meets, on average.
  virtual double share_of_tokens() const { return 1; }

 private:
  std::vector<GroupId> groups_;
};

/// A unit that maps the residual stream, an fp32 row per token, to its next value. With several
/// planes, the stream and its gradient have the rows of one plane after those of another.
class Layer : public Unit {
 public:
  using Unit::Unit;

  /// An empty `output` asks for the saved activations alone, as recomputation does.
  virtual void forward(Pass pass, const Matrix& input, const Matrix& output) const = 0;

  /// Turns `gradient` from that of the output into that of the input.
  virtual void backward(Pass pass, const Matrix& input, const Matrix& gradient) const = 0;

  virtual bool backward_needs_weights() const { return true; }
  virtual CacheNeed cache_need() const { return {}; }

  /// With none, it works in place on the output of the layer before it, and shares its activations.
  virtual Index output_planes() const { return 1; }
  /// Whether it needs a `Pass::routing` of its own.
  virtual bool routes() const { return false; }
  /// Null if it takes each token alone. Otherwise a chunk passes it in two halves.
  virtual const Mixer* mixer() const { return nullptr; }
};

/// The last unit. It does its backward pass along with its forward pass, so it saves nothing.
class Head : public Unit {
 public:
  using Unit::Unit;

  /// Takes the logits of consecutive targets from `first` on, in the pass's `product_type`. Unless
  /// `d_logits` is empty, it writes their gradient there, which may be the logits' own memory.
  using OfLogits = std::function<void(Index first, const Matrix& logits, const Matrix& d_logits)>;

  /// The arguments of `Kernels::cross_entropy`, for all targets.
  struct CrossEntropy {
    const Token* targets;
    float scale;
    float* losses;
  };

  /// A head may compute a cross-entropy without storing any logits.
  using Loss = std::variant<OfLogits, CrossEntropy>;

  /// Hands the logits of all targets to `loss`, a tile at a time. Unless `gradient` is empty, also
  /// back-propagates into it and into the head's weights.
  virtual void apply_loss(Pass pass, const Matrix& input, const Loss& loss,
                          const Matrix& gradient) const = 0;

  /// A row of fp32 logits for each of up to `most_logit_rows` targets, in the pass's scratch
  /// memory.
  virtual Matrix logits(Pass pass, const Matrix& input) const = 0;
  /// Likewise, but as `apply_loss` hands them out, for a tile that it could have.
  virtual Matrix tile_logits(Pass pass, const Matrix& input, Index first, Index count) const = 0;
  static constexpr Index most_logit_rows = 256;
};

}  // namespace lockstep
