#include "parallel/engine/operand_stream.hpp"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

constexpr Index staged_elements = Index{1} << 20;
constexpr Index unstaged_elements = Index{1} << 26;

/// Whether an operand that is not only `left_out` moves between the device and the disk.
bool joins_device_and_disk(Tier site, const std::vector<OperandStream::Job>& jobs,
                           OperandStream::Use left_out) {
  const auto is_on_disk = [&](const OperandStream::Operand& operand) {
    return operand.shard.bytes > 0 && operand.shard.tier == Tier::disk && operand.use != left_out;
  };
  return site == Tier::device && std::ranges::any_of(jobs, [&](const OperandStream::Job& job) {
           return std::ranges::any_of(job.operands, is_on_disk);
         });
}

}  // namespace

OperandStream::OperandStream(RankContext& rank, Tier site, const std::vector<Job>& jobs)
    : rank_(rank),
      site_(site),
      reads_(rank.copies, joins_device_and_disk(site, jobs, Use::written)),
      writes_(rank.copies, joins_device_and_disk(site, jobs, Use::read)) {
  Index most_bytes = 0;
  for (const Job& job : jobs) {
    const Chunk chunk{job.group, 0, chunk_elements(job)};
    longest_chunk_ = std::max(longest_chunk_, chunk.count);
    Index bytes = 0;
    for (const Operand& operand : job.operands) {
      if (is_staged(operand))
        bytes += round_up(rank.part_of(operand.shard, chunk).bytes, page_bytes);
    }
    most_bytes = std::max(most_bytes, bytes);
  }
  for (Stage& stage : stages_)
    stage.memory = rank.arena.allocate(site, "transfer buffers", most_bytes);
}

Index OperandStream::chunk_elements(const Job& job) const {
  const bool stages =
      std::ranges::any_of(job.operands, std::bind_front(&OperandStream::is_staged, this));
  return std::min(rank_.maps[job.group].shard_elements(),
                  stages ? staged_elements : unstaged_elements);
}

OperandStream::Places OperandStream::places_of(const Job& job, const Chunk& chunk,
                                               const Stage& stage) const {
  Places places;
  Index used = 0;
  for (const Operand& operand : job.operands) {
    Extent& place = places.emplace_back(rank_.part_of(operand.shard, chunk));
    if (!is_staged(operand)) continue;
    place = stage.memory.slice(used, place.bytes);
    used += round_up(place.bytes, page_bytes);
  }
  return places;
}

std::vector<Copy> OperandStream::copies_of(const Job& job, const Chunk& chunk, const Stage& stage,
                                           Use left_out) const {
  const Places places = places_of(job, chunk, stage);
  std::vector<Copy> copies;
  for (std::size_t number = 0; number < places.size(); ++number) {
    const Operand& operand = job.operands[number];
    if (is_staged(operand) && operand.use != left_out)
      copies.push_back({rank_.part_of(operand.shard, chunk), places[number]});
  }
  return copies;
}

Event OperandStream::run(const Job& job, const Task& update, const Task& pass_on) {
  const Index elements = rank_.maps[job.group].shard_elements();
  // A dry run moves the same bytes in whole shards, which keeps the plans of large models quick.
  const Index step = rank_.arena.is_dry() ? elements : chunk_elements(job);
  const auto chunk_at = [&](Index first) {
    return Chunk{job.group, first, std::min(step, elements - first)};
  };
  const auto start_reading = [&](Index first) -> Stage& {
    Stage& stage = stages_[started_chunks_++ % stages_.size()];
    stage.busy = reads_.copy(copies_of(job, chunk_at(first), stage, Use::written), stage.busy);
    return stage;
  };

  Event at_home;
  Stage* next = &start_reading(0);
  for (Index first = 0; first < elements; first += step) {
    Stage& stage = *next;
    if (first + step < elements) next = &start_reading(first + step);
    const Chunk chunk = chunk_at(first);
    const Places places = places_of(job, chunk, stage);
    const Event updated = update(chunk, places, stage.busy);
    std::vector<Copy> copies = copies_of(job, chunk, stage, Use::read);
    for (Copy& copy : copies) std::swap(copy.from, copy.to);
    stage.busy = at_home = writes_.copy(std::move(copies), updated);
    if (pass_on) stage.busy = stage.busy + pass_on(chunk, places, updated);
  }
  return at_home;
}

}  // namespace lockstep
