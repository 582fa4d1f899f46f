#include "parallel/lane.hpp"

#include <numeric>

namespace lockstep {

Lane::Lane(RankContext& rank, BatchSize largest, bool keeps_inputs, bool keeps_saved)
    : rank_(&rank) {
  const Model& model = rank.model;
  const auto carve = [&](Carver& memory) {
    const auto stream = [&] { return memory.matrix(DType::fp32, largest.tokens, model.hidden); };
    staging_ = memory.region(model.staging_bytes(largest));
    losses_ = memory.array<float>(largest.tokens);
    inputs_.resize(keeps_inputs ? model.unit_count() : 2);
    for (Matrix& input : inputs_) input = stream();
    if (keeps_inputs) gradient_ = stream();
    saved_.resize(keeps_saved ? model.layers.size() : 0);
    for (std::size_t layer = 0; layer < saved_.size(); ++layer) {
      saved_[layer] =
          memory.region(model.layers[layer]->memory_need(largest, rank.compute.dtype).saved);
    }
  };
  Carver counter;
  carve(counter);
  Carver memory = rank.arena.region("activations", counter.used());
  carve(memory);
}

void Lane::stage(const MicroBatch& batch) {
  batch_ = rank_->model.stage(rank_->compute, batch, staging_);
}

Matrix Lane::input_of(int unit) const {
  return inputs_[unit % inputs_.size()].row_range(0, batch_.size.tokens);
}

double Lane::loss_sum() const {
  std::vector<float> losses(batch_.targets);
  download(rank_->compute.space, losses_, losses);
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

}  // namespace lockstep
