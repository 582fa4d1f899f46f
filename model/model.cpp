#include "model/model.hpp"
#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

DeviceBatch carve_batch(Carver& memory, const Model& model, BatchSize size) {
  DeviceBatch batch{.size = size,
                    .tokens = memory.array<Token>(size.tokens),
                    .row_starts = memory.array<std::int32_t>(size.rows + 1),
                    .target_positions = memory.array<std::int32_t>(size.tokens),
                    .target_tokens = memory.array<Token>(size.tokens),
                    .positions = memory.array<std::int32_t>(size.tokens),
                    .cache_slots = memory.array<std::int32_t>(size.tokens),
                    .sequences = memory.array<std::int32_t>(size.rows)};
  if (model.has_position_limit) batch.position_rows = memory.array<std::int32_t>(size.tokens);
  if (model.has_type_table) batch.token_types = memory.array<std::int32_t>(size.tokens);
  if (model.embedding_rows) {
    batch.trained_tokens = {0, memory.array<std::int32_t>(size.tokens),
                            memory.array<std::int32_t>(size.tokens)};
  }
  if (model.has_dropout) {
    batch.dropout_keys = memory.array<std::uint64_t>(size.tokens);
    batch.target_dropout_keys = memory.array<std::uint64_t>(size.tokens);
  }
  if (model.shares_prefixes) {
    batch.whole_rows = {size.tokens, memory.array<std::int32_t>(size.rows + 1),
                        memory.array<std::int32_t>(size.tokens),
                        memory.array<std::int32_t>(size.tokens)};
  }
  for (const Rotary& rotary : model.rotaries) {
    batch.rotary_tables.push_back({memory.matrix(DType::fp32, size.rows, rotary.width() / 2 + 1),
                                   memory.matrix(DType::fp32, size.tokens, rotary.width())});
  }
  return batch;
}

Index earlier_tokens(const MicroBatch& batch, std::size_t row) {
  return batch.cached_lengths.empty() ? 0 : batch.cached_lengths[row];
}

/// `value(row, position)` for every token.
template <class T, class Value>
std::vector<T> by_token(const MicroBatch& batch, const Value& value) {
  std::vector<T> values;
  values.reserve(batch.tokens.size());
  for (std::size_t row = 0; row + 1 < batch.row_starts.size(); ++row) {
    const Index first = earlier_tokens(batch, row);
    const Index length = batch.row_starts[row + 1] - batch.row_starts[row];
    for (Index i = 0; i < length; ++i) values.push_back(static_cast<T>(value(row, first + i)));
  }
  return values;
}

std::vector<std::int32_t> position_rows(const Model& model, const MicroBatch& batch) {
  auto token = batch.tokens.begin();
  Index skipped = 0;
  return by_token<std::int32_t>(batch, [&](std::size_t /*row*/, Index position) -> Index {
    if (position == 0) skipped = 0;
    if (*token++ != model.positionless_token) return model.first_position_row + position - skipped;
    ++skipped;
    return model.first_position_row - 1;
  });
}

void stage_dropout(const Compute& compute, const MicroBatch& batch,
                   const std::vector<std::int32_t>& targets, const DeviceBatch& staged) {
  const RandomStream stream(batch.dropout_key.value());
  const auto keys = by_token<std::uint64_t>(batch, [&](std::size_t row, Index position) {
    return stream.branch(batch.examples[row]).bits(position);
  });
  std::vector<std::uint64_t> target_keys;
  target_keys.reserve(targets.size());
  for (const std::int32_t target : targets) target_keys.push_back(keys[target]);
  upload(compute.space, keys, staged.dropout_keys);
  upload(compute.space, target_keys, staged.target_dropout_keys);
}

void stage_trained_tokens(const Compute& compute, const TokenRows& trained,
                          const std::vector<Token>& tokens, TrainedTokens& staged) {
  std::vector<std::int32_t> positions;
  std::vector<std::int32_t> rows;
  for (std::int32_t position = 0; position < std::ssize(tokens); ++position) {
    const std::int32_t row = trained.row_of(tokens[position]);
    if (row < 0) continue;
    positions.push_back(position);
    rows.push_back(row);
  }
  staged.count = std::ssize(rows);
  if (rows.empty()) return;
  upload(compute.space, positions, staged.positions);
  upload(compute.space, rows, staged.rows);
}

void stage_whole_rows(const Compute& compute, const MicroBatch& batch, const SharedPrefixes& shared,
                      DeviceBatch& staged) {
  staged.size.tokens = std::ssize(shared.places);
  if (shared.repeated_tokens() == 0) return staged.whole_rows.reset();
  const WholeRows& whole = staged.whole_rows.value();
  upload(compute.space, batch.row_starts, whole.row_starts);
  upload(compute.space, shared.sources, whole.sources);
  upload(compute.space, shared.places, whole.places);
}

void stage_rotation(const Compute& compute, const Rotary& rotary, const MicroBatch& batch,
                    const DeviceBatch& staged, RotaryTable& table) {
  table.angles = table.angles.row_range(0, staged.size.tokens);
  std::vector<float> frequencies;
  for (Index row = 0; row < staged.size.rows; ++row) {
    const Index length =
        earlier_tokens(batch, row) + batch.row_starts[row + 1] - batch.row_starts[row];
    const std::vector<float> of_row = rotary.frequencies(length);
    frequencies.insert(frequencies.end(), of_row.begin(), of_row.end());
    frequencies.push_back(rotary.amplitude(length));
  }
  upload(compute.space, frequencies, table.frequencies.floats());
  compute.kernels.rotary_table(compute.space, table.frequencies, staged.row_starts,
                               staged.positions, table.angles);
}

}  // namespace

const Unit& Model::unit(int number) const {
  if (number < std::ssize(layers)) return *layers[number];
  return *head;
}

void Model::split_groups(
    const std::function<bool(const TensorSpec&, const TensorSpec&)>& are_alike) {
  std::vector<std::vector<GroupId>> parts_by_group;
  for (std::vector<TensorId>& rest : std::exchange(groups, {})) {
    std::vector<GroupId>& parts = parts_by_group.emplace_back();
    while (!rest.empty()) {
      const TensorSpec& first = tensors[rest.front()];
      const auto others = std::stable_partition(
          rest.begin(), rest.end(), [&](TensorId id) { return are_alike(first, tensors[id]); });
      parts.push_back(static_cast<GroupId>(groups.size()));
      groups.emplace_back(rest.begin(), others);
      rest.erase(rest.begin(), others);
    }
  }
  const auto renumber = [&](Unit& user) {
    std::vector<GroupId> parts;
    for (const GroupId whole : user.groups())
      std::ranges::copy(parts_by_group[whole], std::back_inserter(parts));
    user.set_groups(std::move(parts));
  };
  for (const auto& layer : layers) renumber(*layer);
  renumber(*head);
}

void Model::freeze(bool borrows) {
  std::vector<GroupId> new_ids;
  for (std::vector<TensorId>& group : std::exchange(groups, {})) {
    const bool leaves = borrows && tensors[group.front()].frozen;
    new_ids.push_back(leaves ? -1 : static_cast<GroupId>(groups.size()));
    if (!leaves) groups.push_back(std::move(group));
  }
  for (TensorSpec& tensor : tensors) tensor.was_trained = !std::exchange(tensor.frozen, true);
  const auto renumber = [&](Unit& user) {
    std::vector<GroupId> kept;
    for (const GroupId id : user.groups()) {
      if (new_ids[id] >= 0) kept.push_back(new_ids[id]);
    }
    user.set_groups(std::move(kept));
  };
  for (const auto& layer : layers) renumber(*layer);
  renumber(*head);
}

Index Model::parameter_count() const {
  Index count = 0;
  for (const TensorSpec& tensor : tensors) count += tensor.elements();
  return count;
}

bool Model::restarts_at(Index row_length) const {
  return std::ranges::any_of(rotaries,
                             [&](const Rotary& rotary) { return rotary.restarts_at(row_length); });
}

bool Model::is_token_table(const TensorSpec& tensor) const {
  const auto is = [&](TensorId table) { return table >= 0 && tensors[table].name == tensor.name; };
  return is(embedding_table) || is(head_table);
}

Index Model::staging_bytes(BatchSize size) const {
  Carver counter;
  carve_batch(counter, *this, size);
  return counter.used();
}

SharedPrefixes Model::shared_prefixes(const MicroBatch& batch) const {
  const bool shares =
      shares_prefixes && batch.cache_starts.empty() && !(has_dropout && batch.dropout_key);
  return SharedPrefixes::of(batch, [&](Index length, Index other) {
    return shares && std::ranges::all_of(rotaries, [&](const Rotary& rotary) {
             return rotary.frequencies(length) == rotary.frequencies(other) &&
                    rotary.amplitude(length) == rotary.amplitude(other);
           });
  });
}

double Model::operations_of(const MicroBatch& batch) const {
  const Index repeated = shares_prefixes ? shared_prefixes(batch).repeated_tokens() : 0;
  return operations.of(batch) - operations.per_token() * static_cast<double>(repeated);
}

DeviceBatch Model::stage(const Compute& compute, const MicroBatch& batch, Carver memory) const {
  DeviceBatch staged = carve_batch(memory, *this, batch.size());
  staged.targets = batch.targets();
  staged.row_starts_on_host = batch.row_starts.data();
  staged.is_full = batch.is_full;
  staged.continues_cache = !batch.cached_lengths.empty();
  const SharedPrefixes shared = shared_prefixes(batch);
  stage_whole_rows(compute, batch, shared, staged);
  const auto upload_by_token = [&](std::int32_t* device, const auto& value) {
    upload(compute.space, shared.computed(by_token<std::int32_t>(batch, value)), device);
  };

  std::vector<std::int32_t> targets = batch.target_positions;
  for (std::size_t row = 0; classifies_by_last_token && row < targets.size(); ++row) {
    std::int32_t& last = targets[row] = batch.row_starts[row + 1] - 1;
    while (last > batch.row_starts[row] && batch.tokens[last] == unscored_token) --last;
  }
  for (std::int32_t& target : targets) target = shared.sources[target];
  const std::vector<Token> tokens = shared.computed(batch.tokens);
  upload(compute.space, tokens, staged.tokens);
  upload(compute.space, shared.row_starts, staged.row_starts);
  upload(compute.space, targets, staged.target_positions);
  upload(compute.space, batch.target_tokens, staged.target_tokens);
  upload_by_token(staged.positions, [](std::size_t /*row*/, Index position) { return position; });
  if (has_position_limit)
    upload(compute.space, shared.computed(position_rows(*this, batch)), staged.position_rows);
  if (has_type_table) {
    upload_by_token(staged.token_types, [&](std::size_t row, Index position) {
      return has_token_types && position >= batch.first_lengths[row];
    });
  }
  if (!batch.cache_starts.empty()) {
    upload(compute.space, batch.sequences, staged.sequences);
    upload_by_token(staged.cache_slots, [&](std::size_t row, Index position) {
      return batch.cache_starts[row] + position;
    });
  }
  if (has_dropout && batch.dropout_key) {
    stage_dropout(compute, batch, targets, staged);
  } else {
    staged.dropout_keys = staged.target_dropout_keys = nullptr;
  }
  if (embedding_rows) stage_trained_tokens(compute, *embedding_rows, tokens, staged.trained_tokens);
  for (std::size_t i = 0; i < rotaries.size(); ++i) {
    stage_rotation(compute, rotaries[i], batch, staged, staged.rotary_tables[i]);
  }
  return staged;
}

}  // namespace lockstep
