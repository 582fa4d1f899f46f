#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/data/data_order.hpp"
#include "io/text/json.hpp"
#include "model/core/levels.hpp"
#include "model/core/loss_scale.hpp"
#include "model/core/state_names.hpp"
#include "model/core/tensor_spec.hpp"

namespace lockstep {

/// The version that is written, and the newest that is read. docs/checkpoints.md has the format.
inline constexpr Index checkpoint_version = 1;
inline constexpr const char* manifest_name = "manifest.json";

/// By state, in the order of the manifest's.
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
  StateNames states = {};  ///< What is stored of every tensor.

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
std::uint64_t checksum_of(std::string_view state, const TensorSpec& tensor, Index first,
                          std::span<const float> values);
std::uint64_t checksum_of(std::string_view bytes);
std::string in_hex(std::uint64_t value);

}  // namespace lockstep
