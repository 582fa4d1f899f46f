#include "parallel/planning/cost_model.hpp"

#include <cmath>

#include "model/kernels/back_end.hpp"
#include "parallel/engine/newton_schulz.hpp"

namespace lockstep {
namespace {

/// Bytes of memory that the update on the device moves for a parameter, besides reading and writing
/// its states. Integer totals are read for the norm (8), then read and cleared (16); rounded ones
/// are read (4). The master is hashed (4).
double device_update_bytes(const Placement& placement) {
  const bool is_rounded = placement.compact_gradients || placement.homes.optimizer != Tier::device;
  return (is_rounded ? 4 : 8 + 16) + 4;
}

constexpr double gpu_host_memory_per_thread = 14e9;
// A CPU's cores do the transfers too. These are the bytes of memory that each byte is worth.
constexpr double cpu_bytes_per_copied = 4;
constexpr double cpu_bytes_per_sent = 6;
constexpr double cpu_bytes_per_disk_byte = 2;

// Seconds for each message. A CPU's ranks sleep between polls.
constexpr double cpu_latency = 100e-6;
constexpr double gpu_latency = 5e-6;

/// The GPU's figures are those of an H100 with a 200 Gbit/s link of its own.
ByRate<double> completed_rates(const Resources& resources, DType dtype) {
  const bool gpu = resources.has_gpu;
  ByRate<double> rates;
  const auto settle = [&](Rate rate, double round_figure) {
    rates[rate] = resources.rates[rate].value_or(round_figure);
  };
  const double gpu_compute = dtype == DType::fp32 ? 40e12 : 400e12;
  settle(Rate::compute, gpu ? gpu_compute : 80e9 * resources.threads);
  settle(Rate::memory, gpu ? 2.5e12 : 15e9 * resources.threads);
  settle(Rate::copy, gpu ? 25e9 : rates[Rate::memory] / cpu_bytes_per_copied);
  settle(Rate::local_link, gpu ? 300e9 : rates[Rate::memory] / cpu_bytes_per_sent);
  settle(Rate::link, gpu ? 25e9 : 5e9);
  settle(Rate::disk, 2e9);
  return rates;
}

struct UnitElements {
  double all = 0;
  double trained = 0;
  double in_matrices = 0;
  double in_last_matrix = 0;  ///< Adapters aside.
};

UnitElements count_unit(const Model& model, int unit) {
  UnitElements count;
  const std::vector<GroupId>& groups = model.unit(unit).groups();
  for (const GroupId group : groups) {
    for (const TensorId id : model.groups[group]) {
      const TensorSpec& tensor = model.tensors[id];
      const auto elements = static_cast<double>(tensor.elements());
      count.all += elements;
      if (!tensor.frozen) count.trained += elements;
      if (tensor.shape.size() < 2) continue;
      count.in_matrices += elements * model.unit(unit).share_of_tokens();
      if (group == groups.front()) count.in_last_matrix = elements;
    }
  }
  // Experts have a last matrix each: a third of their weights.
  if (model.unit(unit).share_of_tokens() < 1) count.in_last_matrix = count.in_matrices / 3;
  return count;
}

/// For one token. What is repeatable is nearly all the output of products with the residual stream.
double repeatable_operations(const Workload& work) {
  constexpr Index tokens = 256;
  const Model& model = work.model;
  Index outputs = 0;
  for (const auto& layer : model.layers) {
    outputs += layer->memory_need({1, tokens, tokens}, work.arithmetic()).repeatable / tokens /
               size_of(work.dtype);
    if (layer->routes()) outputs += model.routing.value().chosen * model.routing.value().up_width;
  }
  return 2.0 * static_cast<double>(outputs * model.hidden);
}

}  // namespace

PassLoad PassLoad::of(const Model& model, const MicroBatch& batch) {
  MicroBatch rows_alone;
  rows_alone.row_starts = batch.row_starts;
  return {static_cast<double>(batch.size().rows), static_cast<double>(batch.tokens.size()),
          static_cast<double>(batch.targets()), model.operations.of(rows_alone)};
}

PassLoad PassLoad::of_rows(const Model& model, double rows, double tokens, double targets) {
  MicroBatch row;
  row.row_starts.push_back(rows > 0 ? static_cast<std::int32_t>(std::lround(tokens / rows)) : 0);
  return {rows, tokens, targets, rows * model.operations.of(row)};
}

PassLoad PassLoad::of_largest(const Workload& work) {
  const auto rows = static_cast<double>(work.largest.rows);
  const auto tokens = static_cast<double>(work.largest.tokens);
  return of_rows(work.model, rows, tokens, tokens - rows);
}

void PassLoad::add(const PassLoad& other, double times) {
  rows += other.rows * times;
  tokens += other.tokens * times;
  targets += other.targets * times;
  attention_operations += other.attention_operations * times;
  sampled_tokens += other.sampled_tokens * times;
}

BatchSize PassLoad::size() const {
  const Index whole_rows = std::max<Index>(std::llround(rows), 1);
  const Index whole_tokens = std::max<Index>(std::llround(tokens), whole_rows);
  return {whole_rows, whole_tokens, ceil_div(whole_tokens, whole_rows)};
}

void StepTime::add(const StepTime& other, double times) {
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] += other.parts[i] * times;
  idle += other.idle * times;
}

CostModel::CostModel(const Workload& work, const Resources& resources, const PassLoad& pass)
    : resources_(resources),
      rates_(completed_rates(resources, work.dtype)),
      pass_(pass),
      term_passes_(work),
      trains_(work.trains()),
      chunk_tokens_(work.chunk_tokens) {
  const Model& model = work.model;
  const BackEnd back_end = resources.has_gpu ? BackEnd::gpu : BackEnd::cpu;
  if (trains_) count_updates(work);
  count_guidance(work);
  for (const auto& layer : model.layers) {
    if (layer->mixer() != nullptr) head_counts_.insert(layer->mixer()->heads());
  }

  const int last = model.unit_count() - 1;
  UnitElements blocks;
  converted_elements_.resize(model.unit_count());
  for (int unit = 1; unit < last; ++unit) {
    const UnitElements block = count_unit(model, unit);
    blocks = {blocks.all + block.all, blocks.trained + block.trained,
              blocks.in_matrices + block.in_matrices, blocks.in_last_matrix + block.in_last_matrix};
    converted_elements_[unit] = block.trained;
  }
  const UnitElements head = count_unit(model, last);
  forward_operations_ = 2 * blocks.in_matrices * pass.tokens + pass.attention_operations / 3;
  backward_operations_ =
      trains_ ? pass.block_operations(model) - forward_operations_ + pass.head_operations(model)
              : 2 * head.in_matrices * pass.targets;
  // The backward pass has no use for a block's output.
  recomputed_operations_ = forward_operations_ - 2 * blocks.in_last_matrix * pass.tokens;
  repeatable_operations_ =
      std::min(recomputed_operations_, repeatable_operations(work) * pass.tokens);
  // A GPU adds up the head's gradients for all targets of a lane before it converts them.
  const auto tile = static_cast<double>(needs_of(back_end).tile_targets);
  const auto chunks = static_cast<double>(Chunking{chunk_tokens_}.chunks(pass.size().tokens));
  const double head_terms = resources.has_gpu ? 1 : std::ceil(pass.targets / chunks / tile);
  converted_elements_[last] = head_terms * head.trained;

  // The embedding computes next to nothing, so it hides neither its own state nor the first
  // block's.
  const double embedding = count_unit(model, 0).all;
  exposed_share_ = (embedding + count_unit(model, 1).all) / (embedding + blocks.all + head.all);
}

// A pass of the sampler reads all weights, for one token in each of its places.
void CostModel::count_guidance(const Workload& work) {
  const auto add = [&](const Model& model, bool scores, bool generates) {
    double in_blocks = 0;
    for (int unit = 1; unit + 1 < model.unit_count(); ++unit)
      in_blocks += count_unit(model, unit).in_matrices;
    const double in_head = count_unit(model, model.unit_count() - 1).in_matrices;
    if (scores) {
      scoring_operations_ +=
          2 * (in_blocks * pass_.tokens + in_head * pass_.targets) + pass_.attention_operations / 3;
      scoring_attention_ += pass_.attention_operations / 3;
    }
    if (!generates || pass_.sampled_tokens == 0) return;
    const auto bytes = static_cast<double>(model.parameter_count() * size_of(work.dtype));
    sampling_seconds_ += pass_.sampled_tokens * 2 * (in_blocks + in_head) / rate(Rate::compute) +
                         generating_passes_ * bytes / rate(Rate::memory);
  };
  generating_passes_ =
      pass_.sampled_tokens / static_cast<double>(std::max<Index>(work.cache_sequences, 1));
  add(work.model, false, true);
  for (const FrozenWork& frozen : work.frozen)
    add(frozen.has_policys_shapes ? work.model : *frozen.model, true, frozen.generates);
}

void CostModel::count_updates(const Workload& work) {
  const Optimization& optimization = work.optimization.value();
  double matrices = 0;
  double dearest = 0;
  for (const TensorSpec& tensor : work.model.tensors) {
    if (tensor.frozen) continue;
    Updated& updated = optimization.uses_muon(tensor) ? by_muon_ : by_rule_;
    const auto elements = static_cast<double>(tensor.elements());
    updated.elements += elements;
    updated.state_bytes += static_cast<double>(optimization.state_bytes(tensor));
    if (work.dtype != DType::fp32)
      updated.rounded_bytes += elements * static_cast<double>(size_of(work.dtype));
    if (!optimization.uses_muon(tensor)) continue;
    ++matrices;
    dearest = std::max(dearest, NewtonSchulz::operations(tensor));
    orthogonalising_operations_ += NewtonSchulz::operations(tensor);
  }
  // Ranks take the matrices in rounds, each of which waits for its dearest.
  orthogonalising_operations_ =
      std::min(orthogonalising_operations_, std::ceil(matrices / resources_.ranks) * dearest);
}

CostModel::Shares CostModel::shares_of(const Placement& placement) const {
  const Chunking chunking{chunk_tokens_, placement.row_ranks};
  const Index tokens = pass_.size().tokens;
  Shares shares{static_cast<double>(chunking.most_own_tokens(tokens)) / static_cast<double>(tokens),
                1.0 / placement.row_ranks, chunking.rounds(tokens)};
  for (const Index heads : head_counts_) {
    shares.of_heads =
        std::max(shares.of_heads, static_cast<double>(ceil_div(heads, placement.row_ranks)) /
                                      static_cast<double>(heads));
  }
  return shares;
}

void CostModel::add_forward(Stretch& stretch, const Placement& placement,
                            Index micro_batches) const {
  const Shares shares = shares_of(placement);
  const auto passes = static_cast<double>(micro_batches);
  const double operations = forward_operations_ + scoring_operations_;
  const double attention = pass_.attention_operations / 3 + scoring_attention_;
  stretch.busy[Cost::compute] += passes * (shares.of(operations, attention) / rate(Rate::compute) +
                                           sampling_seconds_ / placement.row_ranks);
  stretch.in_chunks += passes * (operations - attention) * shares.of_tokens / rate(Rate::compute);
}

void CostModel::add_backward(Stretch& stretch, const Placement& placement,
                             Index micro_batches) const {
  const Shares shares = shares_of(placement);
  const auto add = [&](Cost cost, double operations, double attention) {
    const double per_operation = static_cast<double>(micro_batches) / rate(Rate::compute);
    stretch.busy[cost] += shares.of(operations, attention) * per_operation;
    stretch.in_chunks += (operations - attention) * shares.of_tokens * per_operation;
  };
  const double attention = pass_.attention_operations / 3;
  add(Cost::compute, backward_operations_, trains_ ? 2 * attention : 0);
  if (!trains_) return;
  stretch.busy[Cost::integer_sums] +=
      converted_bytes(placement, micro_batches) / rate(Rate::memory);
  if (placement.recompute == Recompute::full)
    add(Cost::recomputation, recomputed_operations_, attention);
  if (placement.recompute == Recompute::selective)
    add(Cost::recomputation, repeatable_operations_, 0);
}

// A GPU reads each term from memory. Writing it there is a part of its matrix product.
double CostModel::converted_bytes(const Placement& placement, Index micro_batches) const {
  const Index chunks = shares_of(placement).chunks;
  const double term_bytes =
      resources_.has_gpu ? 4 * static_cast<double>(micro_batches * chunks) : 0;
  double bytes = 0;
  for (int unit = 0; unit < std::ssize(converted_elements_); ++unit) {
    const Index together = term_passes_.lanes_together(unit, placement);
    const Index passes = chunk_tokens_ > 0 ? micro_batches * ceil_div(chunks, together)
                                           : ceil_div(micro_batches, together);
    bytes +=
        converted_elements_[unit] * (term_bytes + sum_pass_bytes * static_cast<double>(passes));
  }
  return bytes;
}

void CostModel::add_update(Stretch& stretch, const Placement& placement) const {
  const auto bytes_of = [&](const Updated& updated, double of_gradient) {
    const double rounded = placement.compact_weights ? 0 : updated.rounded_bytes;
    return (of_gradient * updated.elements + 2 * updated.state_bytes + rounded) /
           placement.shard_size;
  };
  double& busy = stretch.busy[Cost::update];
  busy += bytes_of(by_muon_, device_update_bytes(placement)) / rate(Rate::memory) +
          orthogonalising_operations_ / rate(Rate::compute);
  if (placement.homes.optimizer == Tier::device) {
    const bool clears_others = !placement.shards_gradients() && !placement.compact_gradients;
    const double others =
        (by_rule_.elements + by_muon_.elements) * (1 - 1.0 / placement.shard_size);
    busy +=
        (bytes_of(by_rule_, device_update_bytes(placement)) + (clears_others ? 8 * others : 0)) /
        rate(Rate::memory);
  } else if (resources_.has_gpu) {
    stretch.beside[Cost::update] += bytes_of(by_rule_, host_update_bytes(0)) /
                                    (gpu_host_memory_per_thread * resources_.threads);
  } else {
    busy += bytes_of(by_rule_, host_update_bytes(0)) / rate(Rate::memory);
  }
}

// NCCL's rings leave a node once for all of a group's ranks in it. MPI's ranks exchange directly.
double CostModel::bytes_between_nodes(const Placement& placement, const Traffic& moved) const {
  const auto outside = [&](int members, int inside) {
    if (inside >= members) return 0.0;
    return resources_.has_gpu ? 1.0 / inside : (members - inside) / (members - 1.0);
  };
  const int shards = placement.shard_size;
  const int node = resources_.node_ranks();
  return static_cast<double>(moved.sent - moved.sent_to_replicas - moved.sent_in_row) *
             outside(shards, node) +
         static_cast<double>(moved.sent_to_replicas) *
             outside(resources_.ranks / shards, std::max(node / shards, 1));
}

// Rows travel beside the products of other chunks, but not beside attention. A half's first or last
// exchange has nothing beside it.
void CostModel::add_exchanges_in_row(Stretch& stretch, const Placement& placement,
                                     const Traffic& moved) const {
  if (moved.sent_in_row == 0) return;
  const int ranks = placement.row_ranks;
  const int node = resources_.node_ranks();
  // Where neither size divides the other, the slowest group has about half of its ranks in a node.
  const int inside = node % ranks == 0 || ranks % node == 0
                         ? std::min(ranks, node)
                         : std::max(1, std::min(ranks, node) / 2);
  const auto bytes = static_cast<double>(moved.sent_in_row);
  const double in_node = bytes / rate(Rate::local_link);
  const double between_nodes = bytes * (ranks - inside) / (ranks - 1) / rate(Rate::link);
  const double seconds = resources_.has_gpu ? std::max(in_node, between_nodes) : between_nodes;
  const double exposed = std::max(seconds - stretch.in_chunks,
                                  seconds / static_cast<double>(shares_of(placement).chunks));
  stretch.busy[Cost::link] += exposed + (resources_.has_gpu ? 0 : in_node);
}

void CostModel::add_transfers(Stretch& stretch, const Placement& placement,
                              const Traffic& moved) const {
  const auto inward = static_cast<double>(moved.to_device);
  const auto outward = static_cast<double>(moved.from_device);
  const auto on_disk = static_cast<double>(moved.disk_read + moved.disk_written);
  const auto messages = static_cast<double>(moved.messages);
  const double in_node =
      static_cast<double>(moved.sent - moved.sent_in_row) / rate(Rate::local_link);
  const double between_nodes = bytes_between_nodes(placement, moved) / rate(Rate::link);

  stretch.busy[Cost::copies] += static_cast<double>(moved.within_device) / rate(Rate::memory);
  stretch.beside[Cost::disk] += on_disk / rate(Rate::disk);
  add_exchanges_in_row(stretch, placement, moved);
  if (resources_.has_gpu) {
    stretch.beside[Cost::copies] += std::max(inward, outward) / rate(Rate::copy);
    stretch.beside[Cost::link] += std::max(in_node, between_nodes) + messages * gpu_latency;
    return;
  }
  stretch.busy[Cost::copies] += (inward + outward) / rate(Rate::copy);
  stretch.busy[Cost::disk] += on_disk * cpu_bytes_per_disk_byte / rate(Rate::memory);
  stretch.busy[Cost::link] += in_node + messages * cpu_latency;
  stretch.beside[Cost::link] += between_nodes;
}

// A unit's state is copied and then sent, in a window of two units, so kinds of transfer add up.
StepTime CostModel::overlapped(const Stretch& stretch) const {
  StepTime time = stretch.busy;
  const double transfers = stretch.beside.total();
  if (transfers == 0) return time;
  time.idle = std::max(transfers - time.total(), exposed_share_ * transfers);
  time.add(stretch.beside, time.idle / transfers);
  return time;
}

StepTime CostModel::time_of(const Placement& placement, const StepTraffic& step) const {
  StepTime time;
  double generating_passes = 0;
  for (const StepTraffic::Waves& waves : step.waves) {
    Stretch forward;
    add_forward(forward, placement, waves.micro_batches);
    add_transfers(forward, placement, waves.forward);
    // What an update moves has until each unit's turn in the next step's first forward pass.
    if (&waves == &step.waves.front()) {
      add_update(forward, placement);
      add_transfers(forward, placement, step.update);
    }
    Stretch backward;
    add_backward(backward, placement, waves.micro_batches);
    add_transfers(backward, placement, waves.backward);
    for (const Stretch& stretch : {forward, backward}) {
      time.add(overlapped(stretch), static_cast<double>(waves.count));
    }
    generating_passes +=
        static_cast<double>(waves.count * waves.micro_batches) * generating_passes_;
  }
  Stretch generating;
  add_transfers(generating, placement, step.generating_pass);
  time.add(overlapped(generating), placement.gathers_once ? 1 : generating_passes);
  return time;
}

}  // namespace lockstep
