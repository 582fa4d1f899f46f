#include "model/units/logit_head.hpp"

#include <algorithm>

#include "model/parts/weight_term.hpp"

namespace lockstep {
namespace {

static_assert(KernelNeeds::fewest_tile_targets >= Head::most_logit_rows);

struct TileMemory {
  Matrix selected, normed, inner, features, uncapped, logits;
  Matrix d_logits, d_features, d_inner, d_normed, d_selected;
  Matrix factors;  ///< See `ProjectedTargets`.
  float* of_loss = nullptr;

  TileMemory(Carver& memory, const HeadParts& parts, Arithmetic arithmetic, Index targets,
             DType logit_type) {
    const DType dtype = arithmetic.dtype;
    const Index classes = parts.projection.outputs;
    const Index width = parts.projection.inputs;
    const Index stride = round_up(classes, arithmetic.needs.logit_alignment);
    selected = memory.matrix(DType::fp32, targets, parts.hidden);
    features = normed = memory.matrix(dtype, targets, parts.hidden);
    const auto of_classes = [&](DType type) {
      return memory.matrix(type, targets, stride).column_range(0, classes);
    };
    uncapped = logits = of_classes(logit_type);
    if (parts.cap) uncapped = of_classes(logit_type);
    d_logits = logit_type == dtype ? logits : of_classes(dtype);
    d_features = d_normed = memory.matrix(DType::fp32, targets, parts.hidden);
    d_selected = memory.matrix(DType::fp32, targets, parts.hidden);
    // On every GPU, so that a build without one plans enough.
    if (arithmetic.needs.narrows_products && logit_type == DType::bf16) {
      factors = memory.matrix(DType::fp32, targets, 1);
      of_loss = memory.array<float>(ProjectedTargets::scratch_floats(targets, classes));
    }
    if (!parts.inner) return;
    inner = memory.matrix(dtype, targets, width);
    features = parts.activation ? memory.matrix(dtype, targets, width) : inner;
    d_features = memory.matrix(DType::fp32, targets, width);
    d_inner = memory.matrix(dtype, targets, width);
  }
};

/// Consecutive targets of a micro-batch, on their way through the head.
class TargetTile {
 public:
  TargetTile(const Pass& pass, const HeadParts& parts, Index first, Index count, DType logit_type)
      : first_(first),
        batch_(targets_of(pass.batch, first)),
        pass_{pass,       batch_,       pass.weights, pass.gradients,
              pass.saved, pass.scratch, {},           pass.held_terms},
        parts_(parts),
        memory_(pass_.scratch, parts, pass.arithmetic(), count, logit_type) {}
  TargetTile(const TargetTile&) = delete;
  TargetTile& operator=(const TargetTile&) = delete;

  const TileMemory& memory() const { return memory_; }

  void forward(const Matrix& input) const {
    const Kernels& kernels = pass_.kernels;
    find_features(input);
    parts_.projection.forward(pass_, memory_.features, memory_.uncapped);
    if (parts_.trained_rows)
      parts_.trained_rows->project(pass_, memory_.features, memory_.uncapped);
    if (parts_.cap) kernels.activate(pass_.space, *parts_.cap, memory_.uncapped, memory_.logits);
    for (const auto& [first, count] : parts_.masked) {
      kernels.fill(pass_.space, -INFINITY, memory_.logits.column_range(first, count));
    }
  }

  /// If it is `training`, it leaves `d_logits` and `features` such that their product is the
  /// projection's gradient.
  void apply_loss(const Matrix& input, const Head::Loss& loss, bool training) {
    const Kernels& kernels = pass_.kernels;
    const Matrix d_logits = training ? memory_.d_logits : Matrix{};
    const auto* of = std::get_if<Head::CrossEntropy>(&loss);
    has_factors_ = of != nullptr && can_fuse_loss();
    if (has_factors_) {
      find_features(input);
      kernels.matmul_cross_entropy(
          pass_.space,
          {memory_.features, pass_.weight(parts_.projection.weight), of->targets + first_,
           of->scale, of->losses + first_, d_logits.column_range(0, d_logits.stride),
           memory_.factors, memory_.of_loss});
      if (training && !parts_.projection.is_frozen) apply_factors(memory_.features);
      return;
    }
    forward(input);
    if (of == nullptr) {
      std::get<Head::OfLogits>(loss)(first_, memory_.logits, d_logits);
    } else {
      kernels.cross_entropy(pass_.space, memory_.logits, of->targets + first_, of->scale,
                            of->losses + first_, d_logits);
    }
    if (training && parts_.cap)
      kernels.activate_backward(pass_.space, *parts_.cap, memory_.uncapped, {}, d_logits, d_logits);
  }

  void add_projection_gradient() const {
    parts_.projection.add_weight_gradients(pass_, memory_.features, memory_.d_logits);
  }

  /// All but the gradient of the projection's own weights.
  void backward(const Matrix& gradient) const {
    const Kernels& kernels = pass_.kernels;
    if (parts_.trained_rows) {
      parts_.trained_rows->project_backward(pass_, parts_.projection, memory_.features,
                                            memory_.d_logits, memory_.d_features);
    } else {
      parts_.projection.input_gradient(pass_, memory_.d_logits, memory_.d_features);
    }
    if (has_factors_) apply_factors(memory_.d_features);
    drop_and_scale(memory_.d_features);
    if (parts_.inner) {
      if (parts_.activation) {
        kernels.activate_backward(pass_.space, *parts_.activation, memory_.inner, {},
                                  memory_.d_features, memory_.d_inner);
      } else {
        kernels.convert(pass_.space, memory_.d_features, memory_.d_inner);
      }
      parts_.inner->add_weight_gradients(pass_, memory_.normed, memory_.d_inner);
      parts_.inner->input_gradient(pass_, memory_.d_inner, memory_.d_normed);
      parts_.inner_dropout.apply(pass_, 1, memory_.d_normed);
    }
    if (parts_.norm)
      parts_.norm->backward_into(pass_, memory_.selected, memory_.d_normed, memory_.d_selected);
    kernels.scatter_rows(pass_.space, parts_.norm ? memory_.d_selected : memory_.d_normed,
                         batch_.target_positions, gradient);
  }

 private:
  /// Here a row of a matrix is a target, so the targets' keys take the place of the tokens'.
  static DeviceBatch targets_of(DeviceBatch batch, Index first) {
    batch.target_positions += first;
    if (batch.dropout_keys != nullptr) batch.dropout_keys = batch.target_dropout_keys + first;
    return batch;
  }

  void find_features(const Matrix& input) const {
    const Kernels& kernels = pass_.kernels;
    kernels.gather_rows(pass_.space, input, batch_.target_positions,
                        parts_.norm ? memory_.selected : memory_.normed);
    if (parts_.norm) parts_.norm->forward(pass_, memory_.selected, memory_.normed);
    parts_.inner_dropout.apply(pass_, 1, memory_.normed);
    if (parts_.inner) parts_.inner->forward(pass_, memory_.normed, memory_.inner);
    if (parts_.activation)
      kernels.activate(pass_.space, *parts_.activation, memory_.inner, memory_.features);
    drop_and_scale(memory_.features);
  }

  bool can_fuse_loss() const {
    const Linear& layer = parts_.projection;
    const bool is_one_product = layer.bias < 0 && !layer.adapter && !layer.stores_inputs_first &&
                                !parts_.trained_rows && !parts_.cap && parts_.masked.empty();
    return is_one_product && pass_.can_fuse({memory_.features, pass_.weight(layer.weight)});
  }

  void apply_factors(const Matrix& rows) const {
    pass_.kernels.gate(pass_.space, {{Activation::identity}, memory_.factors, rows}, rows);
  }

  void drop_and_scale(const Matrix& matrix) const {
    parts_.dropout.apply(pass_, parts_.factor, matrix);
  }

  Index first_;
  DeviceBatch batch_;
  Pass pass_;
  const HeadParts& parts_;
  TileMemory memory_;
  bool has_factors_ = false;  ///< Each row of `d_logits` still lacks one.
};

bool sums_tiles(const Pass& pass, const Linear& projection, Index tile_targets) {
  const bool is_fused = pass.fuses_weight_term(tile_targets) && projection.outputs % 8 == 0 &&
                        projection.inputs % 8 == 0;
  return pass.needs.sums_tiles && !projection.is_frozen && projection.bias < 0 && !is_fused;
}

}  // namespace

MemoryNeed LogitHead::memory_need(BatchSize size, Arithmetic arithmetic) const {
  const auto tile_bytes = [&](Index count, DType logit_type) {
    Carver counter;
    [[maybe_unused]] const TileMemory counted(counter, parts_, arithmetic, count, logit_type);
    return counter.used();
  };
  const Index targets = std::min(size.tokens, arithmetic.needs.tile_targets);
  const Index tile = std::max(tile_bytes(targets, arithmetic.product_type()),
                              tile_bytes(std::min(targets, most_logit_rows), DType::fp32));
  return {0, tile + parts_.projection.scratch_bytes(arithmetic, targets) +
                 std::max({scratch_bytes_of(parts_.norm, arithmetic, targets),
                           scratch_bytes_of(parts_.trained_rows, arithmetic, targets),
                           scratch_bytes_of(parts_.inner, arithmetic, targets)})};
}

void LogitHead::apply_loss(Pass pass, const Matrix& input, const Loss& loss,
                           const Matrix& gradient) const {
  const DeviceBatch& batch = pass.batch;
  const Linear& projection = parts_.projection;
  const bool training = !gradient.empty();
  if (training) fill_zeros(pass.space, gradient.floats(), gradient.rows * gradient.columns);
  // Near-equal tiles: a short last one would cost a whole pass over the weights.
  const Index tiles = ceil_div(batch.targets, pass.needs.tile_targets);
  std::optional<WeightTerm> term;
  if (sums_tiles(pass, projection, batch.targets / std::max<Index>(tiles, 1))) {
    term.emplace(pass, pass.scratch, projection.outputs, projection.inputs);
  }

  for (Index number = 0; number < tiles; ++number) {
    const Index first = batch.targets * number / tiles;
    TargetTile tile(pass, parts_, first, batch.targets * (number + 1) / tiles - first,
                    pass.product_type());
    const TileMemory& memory = tile.memory();
    tile.apply_loss(input, loss, training);
    if (!training) continue;

    if (term) {
      pass.kernels.matmul(pass.space, transposed(memory.d_logits), plain(memory.features),
                          number == 0 ? Matrix{} : term->matrix(), term->matrix());
      if (number + 1 == tiles) term->add_to(projection.weight);
    } else {
      tile.add_projection_gradient();
    }
    tile.backward(gradient);
  }
}

Matrix LogitHead::logits(Pass pass, const Matrix& input) const {
  const TargetTile tile(pass, parts_, 0, pass.batch.targets, DType::fp32);
  tile.forward(input);
  return tile.memory().logits;
}

Matrix LogitHead::tile_logits(Pass pass, const Matrix& input, Index first, Index count) const {
  const TargetTile tile(pass, parts_, first, count, pass.product_type());
  tile.forward(input);
  return tile.memory().logits;
}

}  // namespace lockstep
