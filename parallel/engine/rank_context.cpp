#include "parallel/engine/rank_context.hpp"

#include <algorithm>
#include <numeric>

#include "model/units/expert_slice.hpp"
#include "parallel/comm/watchdog.hpp"

namespace lockstep {
namespace {

/// A table that stays on the device costs the room of one more unit, which is then under a fifth
/// more than the window would take.
constexpr Index least_staying_ratio = 4;

void require_one_kind(const RankContext& rank, GroupId group) {
  const TensorSpec& first = rank.first_tensor(group);
  for (const TensorId id : rank.model.groups[group]) {
    const TensorSpec& tensor = rank.model.tensors[id];
    if (tensor.frozen != first.frozen) throw std::logic_error("a group is frozen in part");
    const States& states = rank.states[group];
    if (tensor.nf4.has_value() != first.nf4.has_value() ||
        (!states.empty() && rank.work.optimization.value().states_of(tensor) != states)) {
      throw std::logic_error("a group's tensors are stored in several ways");
    }
  }
}

std::optional<Stress> stress_of_rank(std::optional<Stress> stress, const Machine* machine) {
  if (stress && machine != nullptr) {
    stress->seed = (stress->seed << 20) + machine->topology.world.rank();
  }
  return stress;
}

}  // namespace

RankContext::Means::Means(const Placement& placement, const Machine* given)
    : arena(given == nullptr ? Arena()
                             : Arena(given->space, given->budgets, placement.stress.has_value())),
      copies(arena, stress_of_rank(placement.stress, given)),
      collectives(copies.next_stress()) {
  if (given != nullptr) machine.emplace(*given).kernels.prepare(given->space);
}

RankContext::RankContext(Workload given_work, const Placement& given_placement, int given_ranks,
                         const Machine* machine)
    : means_(std::make_shared<Means>(given_placement, machine)),
      work(std::move(given_work)),
      model(work.model),
      placement(given_placement),
      ranks(given_ranks),
      arena(means_->arena),
      copies(means_->copies) {
  lay_out_groups();
}

RankContext::RankContext(Workload given_work, const Placement& given_placement,
                         const RankContext& host)
    : means_(host.means_),
      work(std::move(given_work)),
      model(work.model),
      placement(given_placement),
      ranks(host.ranks),
      arena(means_->arena),
      copies(means_->copies) {
  lay_out_groups();
}

void RankContext::lay_out_groups() {
  std::vector<std::optional<ShardMap::Owners>> owners(model.groups.size());
  for (const auto& layer : model.layers) {
    const auto* slice = dynamic_cast<const ExpertSlice*>(layer.get());
    if (slice == nullptr || !placement.parts_experts()) continue;
    for (const GroupId id : slice->groups()) {
      const Index of_expert = std::ssize(model.groups[id]) / slice->count();
      owners[id] = {placement.expert_ranks,
                    of_expert * slice->experts_for_each(placement.expert_ranks)};
    }
  }
  find_users();
  const bool is_compact = placement.compact_weights && placement.allows_compact_weights();
  for (GroupId id = 0; id < std::ssize(model.groups); ++id) {
    storage.push_back(GroupStorage::of(work, id, is_compact && !stays_on_device(id)));
    const bool is_trained = work.trains() && !is_frozen(model, id);
    states.push_back(is_trained ? work.optimization.value().states_of(first_tensor(id)) : States{});
    if (means_->machine) require_one_kind(*this, id);
    maps.emplace_back(model.tensors, model.groups[id], placement.shard_size, block_size,
                      blocks_in_whole_pages(id), owners[id]);
    among_.push_back(owners[id] ? Among::co_owners : Among::shards);
  }
}

void RankContext::find_users() {
  users_.assign(model.groups.size(), 0);
  for (int unit = 0; unit < model.unit_count(); ++unit) {
    for (const GroupId group : model.unit(unit).groups()) ++users_[group];
  }
  const auto elements_of = [&](GroupId group) {
    Index count = 0;
    for (const TensorId tensor : model.groups[group]) count += model.tensors[tensor].elements();
    return count;
  };
  stays_.assign(model.groups.size(), false);
  if (std::ranges::max(users_) == 1) return;
  Index largest_other = 0;
  for (int unit = 0; unit < model.unit_count(); ++unit) {
    Index own = 0;
    for (const GroupId group : model.unit(unit).groups())
      own += users(group) == 1 ? elements_of(group) : 0;
    largest_other = std::max(largest_other, own);
  }
  for (GroupId group = 0; group < std::ssize(stays_); ++group)
    stays_[group] = users(group) > 1 && elements_of(group) >= least_staying_ratio * largest_other;
}

// The disk is read and written in pages. Scales never go there.
Index RankContext::blocks_in_whole_pages(GroupId group) const {
  Index blocks = 1;
  const auto need = [&](Index bytes_of_block) {
    blocks = std::lcm(blocks, page_bytes / std::gcd(page_bytes, bytes_of_block));
  };
  if (placement.homes.weights == Tier::disk) need(storage[group].type.bytes_of(block_size));
  for (const State& state : states[group]) {
    if (placement.homes.optimizer == Tier::disk && state.type != StateType::scales)
      need(state.bytes_of(block_size));
  }
  return blocks;
}

std::vector<ShardMap::Entry> RankContext::held_entries(GroupId group) const {
  const Index first = first_held_shard(group) * maps[group].shard_elements();
  std::vector<ShardMap::Entry> held;
  for (ShardMap::Entry entry : maps[group].entries()) {
    entry.offset -= first;
    if (entry.offset >= 0 && entry.offset < held_elements(group)) held.push_back(entry);
  }
  return held;
}

bool RankContext::is_among(GroupId group, Groups which) const {
  return which == Groups::all || is_frozen(model, group) == (which == Groups::frozen);
}

std::vector<GroupId> RankContext::groups(Groups which) const {
  std::vector<GroupId> chosen;
  for (GroupId group = 0; group < group_count(); ++group) {
    if (is_among(group, which)) chosen.push_back(group);
  }
  return chosen;
}

std::vector<GroupId> RankContext::groups_of(int unit, Groups which) const {
  std::vector<GroupId> chosen = model.unit(unit).groups();
  std::erase_if(chosen, [&](GroupId group) { return !is_among(group, which); });
  return chosen;
}

Index RankContext::largest_shard(Groups which) const {
  Index largest = 0;
  for (const GroupId group : groups(which)) {
    largest = std::max(largest, maps[group].shard_elements());
  }
  return largest;
}

std::vector<Chunk> RankContext::chunks(Groups which, Index most_elements) const {
  std::vector<Chunk> all;
  for (const GroupId group : groups(which)) {
    const Index elements = maps[group].shard_elements();
    for (Index first = 0; first < elements; first += most_elements) {
      all.push_back({group, first, std::min(most_elements, elements - first)});
    }
  }
  return all;
}

Extent RankContext::part_of(const Extent& shard, const Chunk& chunk) const {
  const Index bytes_of_block = shard.bytes / (maps[chunk.group].shard_elements() / block_size);
  return shard.slice(chunk.first / block_size * bytes_of_block,
                     chunk.count / block_size * bytes_of_block);
}

std::vector<Index> RankContext::unit_bytes(Groups which, const GroupBytes& bytes_of) const {
  std::vector<Index> bytes(model.unit_count());
  for (int unit = 0; unit < model.unit_count(); ++unit) {
    for (const GroupId group : groups_of(unit, which)) bytes[unit] += bytes_of(group);
  }
  return bytes;
}

Extent RankContext::group_in(const Extent& place, int unit, Groups which, GroupId group,
                             const GroupBytes& bytes_of) const {
  Index before = 0;
  for (const GroupId other : groups_of(unit, which)) {
    if (other == group) break;
    before += bytes_of(other);
  }
  return place.slice(before, bytes_of(group));
}

Traffic RankContext::exchange_of(GroupId group, const Extent& whole) const {
  return {.sent = whole.bytes - own_shard(group, whole).bytes, .messages = held_shards(group) - 1};
}

Event RankContext::start(const char* name, std::function<void()> collective, Traffic moved,
                         const Event& after) {
  if (moved.sent == 0) return after;
  moved.collectives = 1;
  copies.count(moved);
  return submit(name, std::move(collective), after);
}

void RankContext::exchange(const char* name, std::function<void()> collective,
                           const Traffic& moved) {
  copies.count(moved);
  wait(submit(name, std::move(collective), {}), Awaited::ranks);
}

Event RankContext::submit(const char* name, std::function<void()> collective, const Event& after) {
  if (!means_->machine) return {};
  const auto watched = [name, run = std::move(collective)] {
    const InCollective watch(name);
    const Busy busy(Spent::collectives, name);
    run();
  };
  return means_->collectives.submit(arena.after_kernels(watched), after);
}

Event RankContext::gather_shards(GroupId group, const Extent& whole, const Event& after) {
  return start(
      "the gather of weights",
      [&means = *means_, ranks_of_group = among(group), whole] {
        means.machine.value().collectives.gather_shards(whole.as<std::byte>(), ranks_of_group);
      },
      exchange_of(group, whole), after);
}

Event RankContext::sum_into_shard(GroupId group, const Extent& whole, const Event& after) {
  return start(
      "the reduce-scatter of gradients",
      [&means = *means_, ranks_of_group = among(group), whole] {
        means.machine.value().collectives.sum_into_shard(whole.as<Fixed>(), ranks_of_group);
      },
      exchange_of(group, whole), after);
}

Event RankContext::sum_replicas(const Extent& shard, const Event& after) {
  const Index replicas = ranks / placement.shard_size;
  const Index bytes = 2 * shard.bytes * (replicas - 1) / replicas;
  return start(
      "the all-reduce of gradients",
      [&means = *means_, shard] {
        means.machine.value().collectives.sum_replicas(shard.as<Fixed>());
      },
      {.sent = bytes, .sent_to_replicas = bytes, .messages = 2 * (replicas - 1)}, after);
}

Event RankContext::exchange_in_row(std::vector<Parcel> sent, std::vector<Parcel> received) {
  if (sent.empty() && received.empty()) return {};
  Traffic moved{.messages = std::ssize(sent)};
  for (const Parcel& parcel : sent) moved.sent = moved.sent_in_row += std::ssize(parcel.bytes);
  copies.count(moved);
  for (std::vector<Parcel>* parcels : {&sent, &received}) {
    for (Parcel& parcel : *parcels)
      parcel.peer = (parcel.peer + placement.row_ranks - means_->row_shift) % placement.row_ranks;
  }
  return submit("the exchange of rows with heads",
                [&means = *means_, out = std::move(sent), in = std::move(received)] {
                  means.machine.value().collectives.exchange(out, in, Between::row_ranks);
                },
                {});
}

void RankContext::sum_in_row(std::span<std::int64_t> values) {
  if (placement.row_ranks == 1) return;
  exchange("the sum over a micro-batch's chunks",
           [&] { machine().topology.row.value().sum(values); }, {});
}

Traffic RankContext::traffic_of(const std::function<void()>& action) const {
  const Traffic before = copies.traffic();
  action();
  Traffic moved = copies.traffic();
  moved.add(before, -1);
  return moved;
}

void RankContext::wait(const Event& event, Awaited what) const {
  if (means_->machine) machine().waits.wait(event, what);
}

void RankContext::meet() {
  wait(means_->collectives.end(), Awaited::ranks);
  machine().topology.world.together([&] {
    if (const std::exception_ptr fault = copies.fault()) std::rethrow_exception(fault);
  });
}

}  // namespace lockstep
