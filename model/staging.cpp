#include "model/staging.hpp"

#include <algorithm>

namespace lockstep {
namespace {

void carve_for_layers(Carver& memory, const Model& model, DeviceBatch& batch) {
  const Index tokens = batch.size.tokens;
  if (model.embedding_rows)
    batch.trained_tokens = {0, memory.array<std::int32_t>(tokens),
                            memory.array<std::int32_t>(tokens)};
  batch.rotary_tables.resize(model.rotaries.size());
  for (std::size_t i = 0; i < model.rotaries.size(); ++i)
    batch.rotary_tables[i].angles = memory.matrix(DType::fp32, tokens, model.rotaries[i].width());
}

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
  if (model.has_dropout) {
    batch.dropout_keys = memory.array<std::uint64_t>(size.tokens);
    batch.target_dropout_keys = memory.array<std::uint64_t>(size.tokens);
  }
  if (model.shares_prefixes) {
    batch.whole_rows = {size.tokens, memory.array<std::int32_t>(size.rows + 1),
                        memory.array<std::int32_t>(size.tokens),
                        memory.array<std::int32_t>(size.tokens)};
  }
  for (const Rotary& rotary : model.rotaries)
    batch.rotary_tables.push_back(
        {memory.matrix(DType::fp32, size.rows, rotary.width() / 2 + 1), {}});
  return batch;
}

void carve_chunk(Carver& memory, const Model& model, DeviceBatch& chunk) {
  chunk.row_starts = memory.array<std::int32_t>(chunk.size.rows + 1);
  chunk.target_positions = memory.array<std::int32_t>(chunk.size.tokens);
  carve_for_layers(memory, model, chunk);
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
                          std::span<const Token> tokens, TrainedTokens& staged) {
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

void stage_frequencies(const Compute& compute, const Rotary& rotary, const MicroBatch& batch,
                       const Matrix& staged) {
  std::vector<float> frequencies;
  for (Index row = 0; row < staged.rows; ++row) {
    const Index length =
        earlier_tokens(batch, row) + batch.row_starts[row + 1] - batch.row_starts[row];
    const std::vector<float> of_row = rotary.frequencies(length);
    frequencies.insert(frequencies.end(), of_row.begin(), of_row.end());
    frequencies.push_back(rotary.amplitude(length));
  }
  upload(compute.space, frequencies, staged.floats());
}

template <class T>
void advance_if_present(T*& values, Index count) {
  if (values != nullptr) values += count;
}

}  // namespace

Staging::Staging(const Compute& compute, const Model& model, const MicroBatch& batch)
    : compute_(compute),
      model_(model),
      batch_(batch),
      shared_(model.shared_prefixes(batch)),
      tokens_(shared_.computed(batch.tokens)),
      targets_(batch.target_positions) {
  for (std::size_t row = 0; model.classifies_by_last_token && row < targets_.size(); ++row) {
    std::int32_t& last = targets_[row] = batch.row_starts[row + 1] - 1;
    while (last > batch.row_starts[row] && batch.tokens[last] == model.unscored_token) --last;
  }
  for (std::int32_t& target : targets_) target = shared_.sources[target];
}

Index Staging::bytes(const Model& model, BatchSize size, bool is_chunked) {
  Carver counter;
  DeviceBatch counted = carve_batch(counter, model, size);
  if (!is_chunked) carve_for_layers(counter, model, counted);
  return counter.used();
}

Index Staging::chunk_bytes(const Model& model, BatchSize size) {
  Carver counter;
  DeviceBatch counted{.size = size};
  carve_chunk(counter, model, counted);
  return counter.used();
}

DeviceBatch Staging::whole(Carver memory) const {
  const ExecSpace& space = compute_.space;
  DeviceBatch staged = carve_batch(memory, model_, batch_.size());
  staged.targets = batch_.targets();
  staged.row_starts_on_host = batch_.row_starts.data();
  staged.is_full = batch_.is_full;
  staged.continues_cache = !batch_.cached_lengths.empty();
  stage_whole_rows(compute_, batch_, shared_, staged);
  const auto upload_by_token = [&](std::int32_t* device, const auto& value) {
    upload(space, shared_.computed(by_token<std::int32_t>(batch_, value)), device);
  };

  upload(space, tokens_, staged.tokens);
  upload(space, shared_.row_starts, staged.row_starts);
  upload(space, targets_, staged.target_positions);
  upload(space, batch_.target_tokens, staged.target_tokens);
  upload_by_token(staged.positions, [](std::size_t /*row*/, Index position) { return position; });
  if (model_.has_position_limit)
    upload(space, shared_.computed(position_rows(model_, batch_)), staged.position_rows);
  if (model_.has_type_table) {
    upload_by_token(staged.token_types, [&](std::size_t row, Index position) {
      return model_.has_token_types && position >= batch_.first_lengths[row];
    });
  }
  if (!batch_.cache_starts.empty()) {
    upload(space, batch_.sequences, staged.sequences);
    upload_by_token(staged.cache_slots, [&](std::size_t row, Index position) {
      return batch_.cache_starts[row] + position;
    });
  }
  if (model_.has_dropout && batch_.dropout_key) {
    stage_dropout(compute_, batch_, targets_, staged);
  } else {
    staged.dropout_keys = staged.target_dropout_keys = nullptr;
  }
  for (std::size_t i = 0; i < model_.rotaries.size(); ++i)
    stage_frequencies(compute_, model_.rotaries[i], batch_, staged.rotary_tables[i].frequencies);
  if (compute_.is_chunked) return staged;
  carve_for_layers(memory, model_, staged);
  complete(staged);
  return staged;
}

DeviceBatch Staging::chunk(const DeviceBatch& whole, Index first, Index count,
                           Carver memory) const {
  const std::vector<std::int32_t>& starts = shared_.row_starts;
  const auto first_row = std::ranges::upper_bound(starts, first) - 1;
  std::vector<std::int32_t> row_starts(first_row,
                                       std::ranges::lower_bound(starts, first + count) + 1);
  const auto first_target = std::ranges::lower_bound(targets_, first);
  std::vector<std::int32_t> targets(first_target,
                                    std::ranges::lower_bound(targets_, first + count));
  for (std::vector<std::int32_t>* places : {&row_starts, &targets}) {
    for (std::int32_t& place : *places)
      place = static_cast<std::int32_t>(std::clamp<Index>(place - first, 0, count));
  }

  DeviceBatch staged = whole;
  staged.size = {std::ssize(row_starts) - 1, count, std::min(count, whole.size.longest_row)};
  staged.targets = std::ssize(targets);
  staged.first_token = first;
  staged.first_target = first_target - targets_.begin();
  staged.row_starts_on_host = nullptr;
  staged.whole_rows.reset();
  for (std::int32_t** values :
       {&staged.tokens, &staged.positions, &staged.position_rows, &staged.token_types})
    advance_if_present(*values, first);
  advance_if_present(staged.dropout_keys, first);
  advance_if_present(staged.target_tokens, staged.first_target);
  advance_if_present(staged.target_dropout_keys, staged.first_target);
  for (RotaryTable& table : staged.rotary_tables)
    table.frequencies = table.frequencies.row_range(first_row - starts.begin(), staged.size.rows);

  carve_chunk(memory, model_, staged);
  upload(compute_.space, row_starts, staged.row_starts);
  upload(compute_.space, targets, staged.target_positions);
  complete(staged);
  return staged;
}

void Staging::complete(DeviceBatch& staged) const {
  if (model_.embedding_rows) {
    stage_trained_tokens(compute_, model_.embedding_rows.value(),
                         std::span(tokens_).subspan(staged.first_token, staged.size.tokens),
                         staged.trained_tokens);
  }
  for (const RotaryTable& table : staged.rotary_tables) {
    compute_.kernels.rotary_table(compute_.space, table.frequencies, staged.row_starts,
                                  staged.positions, table.angles);
  }
}

}  // namespace lockstep
