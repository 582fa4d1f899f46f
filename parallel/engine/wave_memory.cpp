#include "parallel/engine/wave_memory.hpp"

#include <algorithm>
#include <utility>

#include "model/staging.hpp"

namespace lockstep {
namespace {

Index residual_bytes(const Model& model, Index tokens) {
  return tokens * model.hidden * Index{sizeof(float)};
}

std::vector<Index> input_bytes(const Model& model, const WaveShape& shape, const Stages& stages) {
  std::vector<Index> bytes(stages.count());
  for (int stage = 0; stage < stages.count(); ++stage)
    bytes[stage] = stages.input_planes(stage) * residual_bytes(model, shape.of_lane().tokens);
  return bytes;
}

}  // namespace

WaveMemory::WaveMemory(RankContext& rank, const WaveShape& given_shape, const Extent& spare_scratch)
    : shape(given_shape),
      stages(rank.model),
      rank_(rank),
      inputs_(rank, shape.lanes(), input_bytes(rank.model, shape, stages),
              shape.trains ? std::optional(rank.placement.homes.activations) : std::nullopt),
      saved_(rank, shape, stages),
      routings_(rank, shape, stages) {
  const Model& model = rank.model;
  const BatchSize of_lane = shape.of_lane();
  const bool cuts = shape.chunking.cuts();
  const auto allocate = [&](Index bytes) {
    return rank_.arena.allocate(Tier::device, "activations", bytes);
  };

  Index scratch_bytes = cuts ? chunked_.emplace(rank, shape, stages).scratch_bytes() : 0;
  for (int unit = 0; unit < model.unit_count(); ++unit) {
    const MemoryNeed need = model.unit(unit).memory_need(of_lane, shape.arithmetic);
    scratch_bytes = std::max(scratch_bytes, need.scratch);
  }
  scratch_ = spare_scratch.bytes >= scratch_bytes ? spare_scratch : allocate(scratch_bytes);

  const Index staging_bytes = Staging::bytes(model, shape.largest, cuts);
  const Index loss_bytes =
      shape.largest.tokens * model.objective->floats_per_target() * Index{sizeof(float)};
  for (Index place = 0; place < shape.micro_batches; ++place)
    batches_.push_back({place, allocate(staging_bytes), allocate(loss_bytes)});

  const auto for_lanes = [&](Index bytes) {
    return allocate(shape.lanes() * round_up(bytes, page_bytes));
  };
  const Index shared_bytes = of_lane.tokens * model.shared_columns * Index{sizeof(float)};
  all_lanes_ = {0, for_lanes(cuts ? Staging::chunk_bytes(model, of_lane) : 0),
                for_lanes(shape.trains ? std::ranges::max(input_bytes(model, shape, stages)) : 0),
                for_lanes(shared_bytes), for_lanes(shape.trains ? shared_bytes : 0)};
}

// Most dry runs never need them, and a long wave has very many.
void WaveMemory::lay_out_lanes() {
  for (Index number = std::ssize(lanes_); number < shape.lanes(); ++number) {
    const auto part = [&](const Extent& all) { return all.part(number, shape.lanes()); };
    lanes_.push_back({number, part(all_lanes_.staging), part(all_lanes_.gradient),
                      part(all_lanes_.shared), part(all_lanes_.shared_gradient)});
  }
}

void WaveMemory::take_lanes(StagedBatch& staged, Index& next,
                            const std::function<void(Lane&, Chunking::Range)>& fill) {
  const Index first = next;
  const Index tokens = staged.batch.size.tokens;
  const int row_rank = shape.chunking.cuts() ? rank_.row_rank() : 0;
  for (Index round = 0; round < shape.chunking.rounds(tokens); ++round) {
    const Chunking::Range chunk = shape.chunking.chunk(tokens, round, row_rank);
    if (chunk.count > 0) fill(lanes_[next++], chunk);
  }
  staged.lanes = std::span(lanes_).subspan(first, next - first);
}

Wave WaveMemory::stage(std::span<const MicroBatch* const> batches) {
  const Compute compute{shape.arithmetic, rank_.machine().space, rank_.machine().kernels};
  lay_out_lanes();
  Index next = 0;
  for (StagedBatch& staged : std::span(batches_).first(batches.size())) {
    staged.on_host = batches[staged.place];
    if (staged.on_host->size().tokens > shape.largest.tokens)
      throw std::logic_error("a micro-batch is larger than was planned");
    const Staging staging(compute, rank_.model, *staged.on_host);
    staged.batch = staging.whole(staged.staging.carver());
    if (shape.chunking.row_ranks > 1)
      fill_bytes(compute.space, staged.losses.data(), staged.losses.bytes, 0);
    take_lanes(staged, next, [&](Lane& lane, Chunking::Range chunk) {
      lane.batch = shape.chunking.cuts() ? staging.chunk(staged.batch, chunk.first, chunk.count,
                                                         lane.staging.carver())
                                         : staged.batch;
      routings_.begin(lane.number, chunk.count);
    });
  }
  return {std::span(batches_).first(batches.size()), std::span(lanes_).first(next)};
}

Wave WaveMemory::pretend(Index count, BatchSize size) {
  if (shape.chunking.cuts()) size.tokens = std::min(size.tokens, shape.largest.tokens);
  lay_out_lanes();
  Index next = 0;
  for (StagedBatch& staged : std::span(batches_).first(count)) {
    staged.batch.size = size;
    take_lanes(staged, next, [&](Lane& lane, Chunking::Range chunk) {
      lane.batch.size = Chunking{chunk.count}.largest_chunk(size);
    });
  }
  return {std::span(batches_).first(count), std::span(lanes_).first(next)};
}

template <class Visit>
void WaveMemory::for_each_store(const Visit& visit) {
  for (ActivationStore* store :
       {&routings_.memory(), saved_.store(), chunked_ ? chunked_->store() : nullptr}) {
    if (store != nullptr) visit(*store);
  }
}

void WaveMemory::open(int stage) {
  inputs_.open(stage + 1);
  for_each_store([&](ActivationStore& store) { store.open(stage); });
}

void WaveMemory::release(Wave wave, int stage) {
  const auto release_from = [](ActivationStore* store, int of_stage, const auto& holders,
                               const auto& bytes_of) {
    if (store == nullptr || !store->sends_home(of_stage)) return;
    std::vector<Index> used;
    used.reserve(holders.size());
    // Most are alike, and a plan asks for very many.
    for (BatchSize before; const auto& holder : holders) {
      const BatchSize size = holder.batch.size;
      used.push_back(std::exchange(before, size) == size ? used.back() : bytes_of(size));
    }
    store->release(of_stage, used);
  };
  release_from(&inputs_, stage + 1, wave.lanes, [&](BatchSize size) {
    return stages.input_planes(stage + 1) * residual_bytes(rank_.model, size.tokens);
  });
  release_from(&routings_.memory(), stage, wave.lanes,
               [&](BatchSize size) { return routings_.bytes_of(stage, size.tokens); });
  release_from(saved_.store(), stage, wave.lanes,
               [&](BatchSize size) { return saved_.bytes_of(stage, size); });
  release_from(chunked_ ? chunked_->store() : nullptr, stage, wave.batches,
               [&](BatchSize size) { return chunked_.value().bytes_of(stage, size); });
}

void WaveMemory::prefetch(int stage) {
  inputs_.prefetch(stage);
  for_each_store([&](ActivationStore& store) { store.prefetch(stage); });
}

void WaveMemory::acquire(int stage) {
  inputs_.acquire(stage);
  for_each_store([&](ActivationStore& store) { store.acquire(stage); });
}

void WaveMemory::lend(const Lane& lane, int unit, bool trains, Pass& pass) {
  const int stage = stages.of(unit);
  saved_.lend(stage, trains ? lane.number : 0, pass);
  const Index columns = rank_.model.shared_columns;
  pass.shared = Matrix::dense(lane.shared.data(), DType::fp32, lane.batch.size.tokens, columns);
  pass.shared_gradient =
      Matrix::dense(lane.shared_gradient.data(), DType::fp32, pass.shared.rows, columns);
  pass.routing = routings_.of(stage, lane.number);
}

Matrix WaveMemory::stream(const Extent& memory, const Lane& lane, Index planes) const {
  return Matrix::dense(memory.data(), DType::fp32, planes * lane.batch.size.tokens,
                       rank_.model.hidden);
}

Matrix WaveMemory::gradient_of(int unit, const Lane& lane) const {
  const int stage = stages.of(unit);
  const Index of_input = stages.starts_at(unit) ? stages.input_planes(stage) : 0;
  const Index of_output = stage + 1 < stages.count() ? stages.input_planes(stage + 1) : 0;
  return stream(lane.gradient, lane, std::max(of_input, of_output));
}

}  // namespace lockstep
