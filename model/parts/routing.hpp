#pragma once

#include <span>
#include <vector>

#include "model/core/carver.hpp"
#include "model/kernels/back_end.hpp"

namespace lockstep {

/// All blocks of a model that have experts have the same.
struct RoutingShape {
  Index experts = 0;
  Index chosen = 0;  ///< By each token.
  Index hidden = 0;
  Index up_width = 0;  ///< Of what an expert's first layer writes.
};

/// How one block has routed one micro-batch. Each choice of each token is a row. Rows are in the
/// order of the experts, and those of one expert in the order of the tokens.
struct Routing {
  RoutingShape shape;

  // On the device, from the forward pass to the backward pass, even where the rest is recomputed.
  Matrix input = {};                ///< By token: what the experts read.
  Matrix logits = {};               ///< By token.
  std::int32_t* choices = nullptr;  ///< As in `Route`.
  std::int32_t* places = nullptr;   ///< By row: its place among the choices.
  std::int32_t* tokens = nullptr;   ///< By row.
  Matrix weights = {};              ///< By row, an fp32 column.
  Matrix up = {};                   ///< By row, unless the experts recompute it.

  // From the experts' backward passes to the router's.
  Matrix d_input = {}, d_weights = {};

  // On the host.
  std::vector<std::int32_t> starts = {};  ///< By expert, and then the number of rows.
  std::vector<float> probability_sums = {};
  std::vector<float> probability_slopes = {};  ///< Of the balance loss, if that has a weight.
  /// The kernels are only being tried, so their choices mean nothing. Tokens then take turns.
  bool is_rehearsed = false;

  void carve(Carver& of_indices, Carver& of_values, DType dtype, Index token_count, bool keeps_up);
  void carve_gradients(Carver& memory, Index token_count);

  Index rows_of(Index expert) const { return starts[expert + 1] - starts[expert]; }
};

/// The balance loss of transformers, which pools all blocks of a micro-batch: the number of experts
/// times the sum over them of their share of the choices times their mean probability. Even routing
/// gives the number of choices.
class BalanceLoss {
 public:
  /// `choices` are by expert, and `decisions` are the micro-batch's tokens times its blocks.
  BalanceLoss(std::span<const std::int64_t> choices, Index decisions);
  static void count(std::span<const Routing> blocks, std::span<std::int64_t> choices);

  /// The part that comes from one chunk.
  double of(std::span<const Routing> blocks) const;
  /// Readies a chunk's backward pass of `weight` times the loss.
  void weigh(std::span<Routing> blocks, double weight) const;

 private:
  std::vector<double> slopes_;  ///< By expert, in any one token's probability for it.
};

}  // namespace lockstep
