#include "model/objectives/head_pass.hpp"

#include <algorithm>

namespace lockstep {
namespace {

/// A sum of bit patterns with zeros is exact.
template <class Bits, class Value>
void share_bits(const HeadPass& at, std::span<Value> values) {
  if (!at.sum_over_owners) return;
  std::vector<std::int64_t> bits(values.size());
  std::ranges::transform(values, bits.begin(), bits_as<Bits, Value>);
  at.sum_over_owners(bits);
  std::ranges::transform(bits, values.begin(),
                         [](std::int64_t sum) { return bits_as<Value>(static_cast<Bits>(sum)); });
}

Head::Loss from_target(Index start, const Head::Loss& loss) {
  if (const auto* of = std::get_if<Head::CrossEntropy>(&loss)) {
    return Head::CrossEntropy{of->targets + start, of->scale, of->losses + start};
  }
  return [start, &loss](Index first, const Matrix& logits, const Matrix& d_logits) {
    std::get<Head::OfLogits>(loss)(start + first, logits, d_logits);
  };
}

}  // namespace

void HeadPass::apply_loss(const Head::Loss& loss, bool back_propagates) const {
  for (const Chunk& chunk : chunks) {
    const Head::Loss of_chunk = from_target(chunk.pass.batch.first_target, loss);
    const auto apply = [&] {
      head.apply_loss(chunk.pass, chunk.input, of_chunk,
                      back_propagates ? chunk.gradient : Matrix{});
    };
    HeldTerms* held = back_propagates ? chunk.pass.held_terms : nullptr;
    held == nullptr ? apply() : held->add_in_turn(compute, chunk.turn, apply);
  }
}

Matrix HeadPass::logits_of(Index first, Index count) const {
  const auto chunk = std::ranges::find_if(chunks, [&](const Chunk& own) {
    return first < own.pass.batch.first_target + own.pass.batch.targets;
  });
  return head.tile_logits(chunk->pass, chunk->input, first - chunk->pass.batch.first_target, count);
}

std::vector<float> HeadPass::values(Index count) const {
  std::vector<float> all(count);
  download(compute.space, losses, all);
  share_bits<std::int32_t>(*this, std::span(all));
  return all;
}

void HeadPass::share(std::span<double> own_values) const {
  share_bits<std::int64_t>(*this, own_values);
}

}  // namespace lockstep
