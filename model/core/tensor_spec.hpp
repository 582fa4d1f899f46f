#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/core/numbers.hpp"

namespace lockstep {

/// Norms and digests are taken per block of this many elements of a tensor, and shards are cut
/// between blocks, so neither can tell how a tensor was sharded.
inline constexpr Index block_size = 1024;
/// A block's squares go into this many interleaved sums, which are then added in order.
inline constexpr Index square_lanes = 32;

/// Initial values are `mean + deviation * normal`, except in `zero_row`.
struct Initializer {
  float mean = 0;
  float deviation = 0;
  Index zero_row = -1;
  float uniform_bound = 0;  ///< If set, they are uniform between it and its negative instead.
};

/// What a matrix of weights belongs to. Tables, heads and all other tensors have no role.
enum class Role {
  none,
  layer,
  turned_layer,  ///< GPT-2's, which has a row for each input.
  expert,
  router,
  adapter
};

struct TensorSpec {
  /// As in transformers. One expert's part of a stacked tensor ends with its number, as in `[3]`.
  std::string name;
  std::vector<Index> shape;  ///< One or two extents, or a convolution's with a 1 between them.
  bool decays = true;
  Initializer initializer;
  std::string tied_name;  ///< Another name under which a checkpoint may hold the same values.
  /// Has no gradient, master copy or optimizer state. A group is frozen as a whole or not at all.
  bool frozen = false;
  /// A new head or an adapter: if a checkpoint lacks it, it starts from its initializer.
  bool may_be_new = false;
  std::vector<std::string> other_names = {};  ///< What older and headless checkpoints call it.
  bool is_constant = false;  ///< It is saved with the weights, but gets no gradient and no decay.

  Role role = Role::none;
  /// If a frozen matrix is stored as NF4: the type that its decoded weights are rounded to.
  std::optional<DType> nf4 = {};
  /// It is frozen only because its whole model is, so an adapter may hold it.
  bool was_trained = false;

  Index rows() const {
    Index count = 1;
    for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) count *= shape[axis];
    return count;
  }
  Index columns() const { return shape.back(); }
  Index elements() const { return rows() * columns(); }

  /// A hash of the name; it keys the initial values and the digest.
  std::uint64_t key() const;
};

/// Fills `values` with the tensor's random initial elements from `first` on.
void draw_initial_values(const TensorSpec& tensor, std::uint64_t seed, Index first, Index count,
                         float* values);

}  // namespace lockstep
