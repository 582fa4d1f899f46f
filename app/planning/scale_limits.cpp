#include "app/planning/scale_limits.hpp"

#include <numeric>

#include "app/planning/checkpoint_size.hpp"

namespace lockstep {
namespace {

/// For rows of one token, repeated: each is then a term of one row of the embedding.
Index most_terms_of_a_pass(const Workload& work) {
  const Model& model = work.model;
  const BatchSize size = work.largest;
  const std::vector<Token> ids(size.longest_row);
  MicroBatch row;
  row.add_row(ids.data(), ids.data(), size.longest_row);
  std::vector<Index> users(model.groups.size());
  std::vector<Index> terms(model.groups.size());
  for (int number = 0; number < model.unit_count(); ++number) {
    const Unit& unit = model.unit(number);
    // A block makes one term of a micro-batch, however many rows it has.
    const bool is_block = number > 0 && number + 1 < model.unit_count();
    const Index of_pass =
        std::min(unit.gradient_terms(row) * (is_block ? 1 : size.rows), size.tokens) +
        Chunking{work.chunk_tokens}.chunks(size.tokens) - 1;
    for (const GroupId group : unit.groups()) {
      if (model.groups[group].empty() || is_frozen(model, group)) continue;
      ++users[group];
      terms[group] = std::max(terms[group], of_pass);
    }
  }
  return std::transform_reduce(
      users.begin(), users.end(), terms.begin(), Index{0},
      [](Index one, Index other) { return std::max(one, other); }, std::multiplies());
}

}  // namespace

ScaleLimits ScaleLimits::of(const RunPlan& plan) {
  const Demand& demand = plan.demand();
  const CheckpointSize checkpoint = CheckpointSize::of(plan.work(), plan.ranks());
  return {.micro_batches = demand.micro_batches,
          .chunks = demand.micro_batches *
                    Chunking{plan.work().chunk_tokens}.chunks(plan.work().largest.tokens),
          .most_terms = demand.work.most_micro_batches * most_terms_of_a_pass(plan.work()),
          .checkpoint_pieces = checkpoint.pieces,
          .checkpoint_files = checkpoint.files,
          .checkpoint_bytes = checkpoint.value_bytes};
}

nlohmann::ordered_json ScaleLimits::to_json() const {
  return {{"micro_batches", micro_batches},
          {"chunks", chunks},
          {"most_terms", most_terms},
          {"term_limit", term_limit(most_terms)},
          {"checkpoint_files", checkpoint_files},
          {"checkpoint_bytes", checkpoint_bytes},
          {"checkpoint_pieces", checkpoint_pieces}};
}

}  // namespace lockstep
