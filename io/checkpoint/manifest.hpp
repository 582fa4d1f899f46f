#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/data/data_order.hpp"
#include "io/text/json.hpp"
#include "model/core/levels.hpp"
#include "model/core/loss_scale.hpp"
#include "model/core/state.hpp"
#include "model/core/tensor_spec.hpp"

namespace lockstep {

/// The newest version that is read or written. docs/checkpoints.md has the format.
inline constexpr Index checkpoint_version = 2;
inline constexpr const char* manifest_name = "manifest.json";

/// By state, in the order of the manifest's. That of a state which the tensor lacks is 0.
using Checksums = std::vector<std::uint64_t>;

/// A checkpoint whose files are not what was written.
class Damage : public Error {
 public:
  using Error::Error;
};

/// Elements of one tensor, starting on a block boundary.
struct StoredPiece {
  Index tensor = 0;
  Index first = 0;
  Index count = 0;
  Checksums checksums = {};
};

/// A shard is an HDF5 file: a header that HDF5 reads, and then the pieces' values.
struct StoredShard {
  std::string file;
  Index bytes = 0;
  Index header_bytes = 0;
  std::uint64_t header_checksum = 0;
  std::vector<StoredPiece> pieces = {};

  static StoredShard from_json(const Json& fields);
  Json to_json() const;
};

struct Progress {
  Index step = 0;
  Index updates = 0;  ///< The optimizer's count, which leaves out the steps that made none.
  DataPosition data = {};
  std::optional<LossScale> loss_scale = {};
  Levels levels = {};
};

/// What a checkpoint holds and where.
// NOLINTNEXTLINE(bugprone-exception-escape): the null Json that it starts with cannot throw
struct Manifest {
  Progress progress;
  Json identity;  ///< What decides the run's bits: its `recipe`, `config` and `fingerprints`.
  std::string build;
  std::string processor;
  DType export_dtype = DType::fp32;
  std::vector<TensorSpec> tensors;  ///< Names and shapes only.
  std::vector<StoredShard> shards;
  States states = {};  ///< Those of all tensors together.
  /// By tensor, with a bit for each of the `states` that it has. If it is empty, all have all.
  std::vector<std::uint64_t> held_states = {};

  void set_states(const std::function<States(const TensorSpec&)>& states_of);
  bool holds(Index tensor, std::size_t state) const {
    return held_states.empty() || (held_states[tensor] >> state & 1U) != 0;
  }
  /// The oldest that can hold it, so that as many releases as possible read it.
  Index version() const;

  /// Throws Damage, or an input error for a newer version.
  static Manifest read(const Path& checkpoint);
  std::string to_text() const;
  /// All but the tensors and shards.
  nlohmann::ordered_json summary() const;

  bool has_state(std::string_view state) const;
  /// The place among `states` of one that it has.
  std::size_t number_of(std::string_view state) const;

  /// The sum of the master weights' checksums, which is the digest that the step logged.
  std::uint64_t digest() const;
};

/// A sum over blocks, so the checksums of a piece's parts add up to the piece's, however it is cut.
std::uint64_t checksum_of(const State& state, const TensorSpec& tensor, Index first,
                          std::span<const std::byte> values);
std::uint64_t checksum_of(std::string_view bytes);
std::string in_hex(std::uint64_t value);

}  // namespace lockstep
