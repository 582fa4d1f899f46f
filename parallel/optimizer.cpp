#include "parallel/optimizer.hpp"

#include <numeric>

#include "parallel/exact_sum.hpp"

namespace lockstep {

Optimizer::Optimizer(RankContext& rank, WeightStore& weights, GradientStore& gradients,
                     const AdamWSettings& settings)
    : rank_(rank), weights_(weights), gradients_(gradients), settings_(settings) {
  for (const ShardMap& map : rank.maps) {
    first_moments_.push_back(rank.arena.zeros<float>("optimizer", map.shard_elements()));
    second_moments_.push_back(rank.arena.zeros<float>("optimizer", map.shard_elements()));
    pieces_.push_back(map.pieces(rank.shard()));
    for (const Piece& piece : pieces_.back()) blocks_ += ceil_div(piece.count, block_size);
  }
  block_squares_ = rank.arena.zeros<double>("optimizer", blocks_);
  block_hashes_ = rank.arena.zeros<std::uint64_t>("optimizer", blocks_);
}

double Optimizer::gradient_norm() {
  const Compute& compute = rank_.compute;
  double* next = block_squares_;
  for (GroupId group = 0; group < rank_.group_count(); ++group) {
    for (const Piece& piece : pieces_[group]) {
      const Index blocks = ceil_div(piece.count, block_size);
      compute.kernels.block_squares(compute.space, gradients_.shard(group) + piece.offset, blocks,
                                    next);
      next += blocks;
    }
  }
  std::vector<double> squares(blocks_);
  download(compute.space, block_squares_, squares);
  ExactSum sum;
  for (const double of_block : squares) sum.add(of_block);
  rank_.stream.drain();
  rank_.topology.shard.sum(sum.digits());
  return std::sqrt(sum.value());
}

void Optimizer::update(double rate, double gradient_norm) {
  const Compute& compute = rank_.compute;
  ++updates_;
  for (GroupId group = 0; group < rank_.group_count(); ++group) {
    const Matrix rounded = compute.dtype == DType::fp32 ? Matrix{} : weights_.compute_shard(group);
    for (const Piece& piece : pieces_[group]) {
      const bool decays = rank_.model.tensors[piece.tensor].decays;
      const Index at = piece.offset;
      compute.kernels.adamw(compute.space,
                            AdamWStep(settings_, rate, updates_, gradient_norm, decays),
                            {piece.count, gradients_.shard(group) + at, weights_.master(group) + at,
                             first_moments_[group] + at, second_moments_[group] + at,
                             rounded.column_range(at, piece.count)});
    }
    weights_.publish(group);
  }
}

std::uint64_t Optimizer::digest() {
  const Compute& compute = rank_.compute;
  std::uint64_t* next = block_hashes_;
  for (GroupId group = 0; group < rank_.group_count(); ++group) {
    for (const Piece& piece : pieces_[group]) {
      const std::uint64_t seed = rank_.model.tensors[piece.tensor].key() + piece.first / block_size;
      compute.kernels.block_hashes(compute.space, weights_.master(group) + piece.offset,
                                   piece.count, seed, next);
      next += ceil_div(piece.count, block_size);
    }
  }
  std::vector<std::uint64_t> hashes(blocks_);
  download(compute.space, block_hashes_, hashes);
  auto sum = static_cast<std::int64_t>(std::reduce(hashes.begin(), hashes.end()));
  rank_.stream.drain();
  rank_.topology.shard.sum({&sum, 1});
  return static_cast<std::uint64_t>(sum);
}

}  // namespace lockstep
