#include "parallel/engine/optimizer.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

constexpr Index least_task_elements = 16 * block_size;
constexpr Index tasks_per_thread = 4;

/// As PyTorch's `clip_grad_norm_` computes it.
float clipping_factor(double limit, double norm) {
  return static_cast<float>(limit > 0 ? std::fmin(1.0, limit / (norm + 1e-6)) : 1.0);
}

std::vector<GroupId> trained_groups(const RankContext& rank, bool by_muon) {
  std::vector<GroupId> groups = rank.groups(Groups::trained);
  std::erase_if(groups, [&](GroupId group) {
    return rank.work.optimization.value().uses_muon(rank.first_tensor(group)) != by_muon;
  });
  return groups;
}

std::vector<OperandStream::Job> jobs_of_rule(const RankContext& rank,
                                             const UpdateOperands& operands) {
  std::vector<OperandStream::Job> jobs;
  for (const GroupId group : trained_groups(rank, false)) jobs.push_back(operands.job_of(group));
  return jobs;
}

}  // namespace

Optimizer::Optimizer(RankContext& rank, WeightStore& weights, GradientStore& gradients)
    : rank_(rank),
      weights_(weights),
      gradients_(gradients),
      optimization_(rank.work.optimization.value()),
      site_(rank.placement.homes.optimizer == Tier::device ? Tier::device : Tier::host),
      operands_(rank, weights, gradients),
      jobs_(jobs_of_rule(rank, operands_)),
      stream_(rank, site_, jobs_),
      host_updates_(rank.copies.next_stress()) {
  if (site_ == Tier::device) {
    device_digest_.emplace(rank, stream_.longest_chunk());
  } else if (!rank.arena.is_dry()) {
    team_.emplace(rank.machine().host_threads);
  }
  if (const std::vector<GroupId> groups = trained_groups(rank, true); !groups.empty())
    muon_.emplace(rank, weights, operands_, groups);
}

void Optimizer::start_update(double rate, double gradient_norm, double clip_factor) {
  const auto region = rank_.region("update");
  finish_update();
  rank_.wait(weights_.end(), Awaited::weights);
  rank_.arena.fence_kernels();
  step_ = {rate, ++updates_, clipping_factor(optimization_.clip_norm * clip_factor, gradient_norm)};
  coarseness_ = gradients_.coarseness();
  digest_ = 0;

  for (const OperandStream::Job& job : jobs_) {
    if (site_ == Tier::device) {
      weights_.publish(job.group, update_on_device(job));
    } else {
      weights_.publish(job.group, [this, &job](const WeightStore::Delivery& deliver) {
        return update_on_host(job, deliver);
      });
    }
  }
  if (muon_) digest_ += muon_->update(std::bind_front(&Optimizer::step_of, this));
}

UpdateStep Optimizer::step_of(TensorId tensor) const {
  UpdateStep step = step_;
  step.gradient_factor = std::ldexp(step.gradient_factor, coarseness_[tensor]);
  return step;
}

Event Optimizer::update_on_device(const OperandStream::Job& job) {
  return stream_.run(
      job, [&](const Chunk& chunk, const OperandStream::Places& places, const Event& arrived) {
        rank_.wait(arrived, Awaited::update);
        if (rank_.arena.is_dry()) return Event();
        rank_.copies.guard([&] {
          for (const Piece& piece : rank_.pieces(chunk)) {
            optimization_.rule->update_on_device(rank_.compute(), step_of(piece.tensor),
                                                 operands_.slice_of(chunk.group, places, piece));
          }
          digest_ += device_digest_.value().of(chunk, places[UpdateOperands::master]);
        });
        return Event();
      });
}

Event Optimizer::update_on_host(const OperandStream::Job& job,
                                const WeightStore::Delivery& deliver) {
  const auto update = [this](const Chunk& chunk, const OperandStream::Places& places,
                             const Event& arrived) {
    if (rank_.arena.is_dry()) return Event();
    return host_updates_.submit(
        [this, chunk, places] { rank_.copies.guard([&] { update_chunk_on_host(chunk, places); }); },
        arrived);
  };
  if (!deliver) return stream_.run(job, update);
  return stream_.run(
      job, update,
      [&](const Chunk& chunk, const OperandStream::Places& places, const Event& updated) {
        return deliver(chunk, places[operands_.compute_weights(chunk.group)], updated);
      });
}

void Optimizer::update_chunk_on_host(const Chunk& chunk, const OperandStream::Places& places) {
  const Busy busy(Spent::update, "update");
  const Index tasks = tasks_per_thread * rank_.machine().host_threads;
  const Index task_elements = round_up(ceil_div(chunk.count, tasks), least_task_elements);
  team_.value().run(ceil_div(chunk.count, task_elements), [&](Index task) {
    const Index start = task * task_elements;
    const Chunk part{chunk.group, chunk.first + start,
                     std::min(task_elements, chunk.count - start)};
    for (Piece piece : rank_.pieces(part)) {
      piece.offset += start;
      digest_ += optimization_.rule->update_on_host(step_of(piece.tensor),
                                                    operands_.slice_of(chunk.group, places, piece),
                                                    digest_seed(rank_.model, piece));
    }
  });
}

Event Optimizer::end() {
  weights_.start_updates();
  return host_updates_.end() + stream_.end() + (muon_ ? muon_->end() : Event());
}

std::uint64_t Optimizer::finish_update() {
  rank_.wait(end(), Awaited::update);
  return digest_;
}

}  // namespace lockstep
