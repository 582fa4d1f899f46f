#include "model/units/logit_head.hpp"

#include <algorithm>

#include "model/parts/weight_term.hpp"

namespace lockstep {
namespace {

static_assert(KernelNeeds::fewest_tile_targets >= Head::most_logit_rows);

struct TileMemory {
  Matrix selected, normed, inner, features, uncapped, logits;
  Matrix d_logits, d_features, d_inner, d_normed, d_selected;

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
      : batch_(targets_of(pass.batch, first)),
        pass_{pass,       batch_,       pass.weights, pass.gradients,
              pass.saved, pass.scratch, {},           pass.held_terms},
        parts_(parts),
        memory_(pass_.scratch, parts, pass.arithmetic(), count, logit_type) {}
  TargetTile(const TargetTile&) = delete;
  TargetTile& operator=(const TargetTile&) = delete;

  const TileMemory& memory() const { return memory_; }

  void forward(const Matrix& input) const {
    const Kernels& kernels = pass_.kernels;
    kernels.gather_rows(pass_.space, input, batch_.target_positions,
                        parts_.norm ? memory_.selected : memory_.normed);
    if (parts_.norm) parts_.norm->forward(pass_, memory_.selected, memory_.normed);
    parts_.inner_dropout.apply(pass_, 1, memory_.normed);
    if (parts_.inner) parts_.inner->forward(pass_, memory_.normed, memory_.inner);
    if (parts_.activation)
      kernels.activate(pass_.space, *parts_.activation, memory_.inner, memory_.features);
    drop_and_scale(memory_.features);
    parts_.projection.forward(pass_, memory_.features, memory_.uncapped);
    if (parts_.trained_rows)
      parts_.trained_rows->project(pass_, memory_.features, memory_.uncapped);
    if (parts_.cap) kernels.activate(pass_.space, *parts_.cap, memory_.uncapped, memory_.logits);
    for (const auto& [first, count] : parts_.masked) {
      kernels.fill(pass_.space, -INFINITY, memory_.logits.column_range(first, count));
    }
  }

  void uncap_gradient() const {
    if (!parts_.cap) return;
    pass_.kernels.activate_backward(pass_.space, *parts_.cap, memory_.uncapped, {},
                                    memory_.d_logits, memory_.d_logits);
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

  void drop_and_scale(const Matrix& matrix) const {
    parts_.dropout.apply(pass_, parts_.factor, matrix);
  }

  DeviceBatch batch_;
  Pass pass_;
  const HeadParts& parts_;
  TileMemory memory_;
};

bool sums_tiles(const Linear& projection, const KernelNeeds& needs) {
  return needs.sums_tiles && !projection.is_frozen && projection.bias < 0;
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
  std::optional<WeightTerm> term;
  if (sums_tiles(projection, pass.needs)) {
    term.emplace(pass, pass.scratch, projection.outputs, projection.inputs);
  }

  // Near-equal tiles: a short last one would cost a whole pass over the weights.
  const Index tiles = ceil_div(batch.targets, pass.needs.tile_targets);
  for (Index number = 0; number < tiles; ++number) {
    const Index first = batch.targets * number / tiles;
    const TargetTile tile(pass, parts_, first, batch.targets * (number + 1) / tiles - first,
                          pass.product_type());
    const TileMemory& memory = tile.memory();
    tile.forward(input);
    loss(first, memory.logits, training ? memory.d_logits : Matrix{});
    if (!training) continue;
    tile.uncap_gradient();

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
