#pragma once

#include <utility>
#include <vector>

#include "model/core/batch.hpp"
#include "model/core/carver.hpp"
#include "model/kernels/kernels.hpp"

namespace lockstep {

using TensorId = int;
using GroupId = int;

/// The kind of kernels that work is cut for. Like the precision, it decides memory and bits.
enum class BackEnd { cpu, gpu };

inline BackEnd native_back_end() {
  return Device::shares_host_memory() ? BackEnd::cpu : BackEnd::gpu;
}

/// `dtype` is that of weights and of the inputs of matrix products; the residual stream, sums and
/// weight gradients are always fp32.
struct Arithmetic {
  DType dtype;
  BackEnd back_end;
};

/// How arithmetic is done, and where.
struct Compute : Arithmetic {
  const ExecSpace& space;
  const Kernels& kernels;

  Arithmetic arithmetic() const { return {dtype, back_end}; }
};

/// The places in a micro-batch of the tokens that have `TokenRows`, and their numbers among those.
struct TrainedTokens {
  Index count = 0;
  std::int32_t* positions = nullptr;
  std::int32_t* rows = nullptr;
};

/// A micro-batch in device memory.
struct DeviceBatch {
  BatchSize size;
  Index targets = 0;
  Token* tokens = nullptr;
  std::int32_t* row_starts = nullptr;
  std::int32_t* target_positions = nullptr;
  Token* target_tokens = nullptr;
  std::int32_t* positions = nullptr;    ///< By token, in its sequence.
  std::int32_t* token_types = nullptr;  ///< 1 in the second text of a pair.
  std::int32_t* cache_slots = nullptr;
  bool continues_cache = false;
  /// By token and by target. Both are null when nothing is dropped.
  std::uint64_t* dropout_keys = nullptr;
  std::uint64_t* target_dropout_keys = nullptr;
  Matrix rotary_frequencies = {};
  Matrix rotary_table = {};
  TrainedTokens trained_tokens = {};
};

/// All that a unit sees of one micro-batch. Only the tensors of its own groups are present.
struct Pass : Compute {
  const DeviceBatch& batch;
  const std::vector<Matrix>& weights;         ///< By TensorId.
  const std::vector<Accumulator>& gradients;  ///< By TensorId.
  Carver saved;                               ///< Kept from forward to backward.
  /// Kept for one call. A part takes what it needs, and leaves the rest to the parts that it calls.
  Carver scratch;
  Matrix cache = {};  ///< While generating: the layer's keys and values, a row per token.

  Matrix weight(TensorId id) const { return id < 0 ? Matrix{} : weights[id]; }
  /// It has no sums if the tensor is absent or frozen.
  Accumulator gradient(TensorId id) const { return id < 0 ? Accumulator{} : gradients[id]; }
};

struct MemoryNeed {
  Index saved = 0;
  Index scratch = 0;
};

/// A stage of a model. Its parameter groups are fetched, and their gradients sent, as a whole.
class Unit {
 public:
  explicit Unit(std::vector<GroupId> groups) : groups_(std::move(groups)) {}
  Unit(const Unit&) = delete;
  Unit& operator=(const Unit&) = delete;
  virtual ~Unit() = default;

  const std::vector<GroupId>& groups() const { return groups_; }

  /// Bytes that suffice for any micro-batch up to `size`.
  virtual MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const = 0;

  /// The most terms that one micro-batch adds to any one gradient element.
  virtual Index gradient_terms(const MicroBatch& /*batch*/) const { return 1; }

 private:
  std::vector<GroupId> groups_;
};

/// A unit that maps the residual stream, an fp32 row per token, to its next value.
class Layer : public Unit {
 public:
  using Unit::Unit;

  /// An empty `output` asks for the saved activations alone, as recomputation does.
  virtual void forward(Pass pass, const Matrix& input, const Matrix& output) const = 0;

  /// Turns `gradient` from that of the output into that of the input.
  virtual void backward(Pass pass, const Matrix& input, const Matrix& gradient) const = 0;

  virtual bool backward_needs_weights() const { return true; }
  virtual Index cache_columns() const { return 0; }
};

/// The last unit. It does its backward pass along with its forward pass, so it saves nothing.
class Head : public Unit {
 public:
  using Unit::Unit;

  /// Writes the loss of each target. Unless `gradient` is empty, also back-propagates `scale` times
  /// their sum into it and into the head's weights.
  virtual void score(Pass pass, const Matrix& input, float* losses, float scale,
                     const Matrix& gradient) const = 0;

  /// A row of fp32 logits for each of up to `most_logit_rows` targets, in the pass's scratch
  /// memory.
  virtual Matrix logits(Pass pass, const Matrix& input) const = 0;
  static constexpr Index most_logit_rows = 256;
};

}  // namespace lockstep
