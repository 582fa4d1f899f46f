#pragma once

#include "app/inputs/inputs.hpp"

namespace lockstep {

/// What decides a run's bits: its `recipe`, the model's `config`, and `fingerprints` of its files.
Json identity_of(const Inputs& inputs);

// NOLINTNEXTLINE(bugprone-exception-escape): the null Json that it starts with cannot throw
struct IdentityChange {
  std::string part;
  std::string name;
  Json before;  ///< Null if it is not set.
  Json now;

  /// Such as "--lr" or "config.json's vocab_size".
  std::string label() const;
  static std::string shown(const Json& value);
};

/// Files count by their contents, so they may move.
std::vector<IdentityChange> changes_between(const Json& before, const Json& now);
/// The same in words, such as "--lr was 0.001 and is 0.002".
std::vector<std::string> differences(const Json& before, const Json& now);

/// Null if it has none of that name.
Json fingerprint_in(const Json& identity, const std::string& name);
/// The name of the fingerprint of all bytes of the token files in `option`. It is not always known,
/// so it counts only where both sides have it.
std::string token_files_name(const std::string& option);

/// Whether the two train on the same rows, or with "eval-data" evaluate on them.
bool has_same_data(const Json& before, const Json& now, const std::string& option = "data");

}  // namespace lockstep
