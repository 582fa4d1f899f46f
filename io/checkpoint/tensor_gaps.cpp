#include "io/checkpoint/tensor_gaps.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include "io/checkpoint/reader.hpp"
#include "io/weights/export_form.hpp"

namespace lockstep {
namespace {

/// Makes a number for each element of a state that lies at the start of `values`: a code counts as
/// itself, and a scale for all of its span.
void widen_in_place(StateType type, std::span<float> values) {
  if (type == StateType::fp32) return;
  const std::span<const std::byte> stored = std::as_bytes(values);
  for (Index i = std::ssize(values) - 1; i >= 0; --i) {
    const auto byte = [&](Index at) { return std::to_integer<std::uint16_t>(stored[at]); };
    if (type == StateType::bf16) {
      values[i] = from_bf16(byte(2 * i) | byte(2 * i + 1) << 8U);
    } else {
      values[i] = type == StateType::codes ? byte(i) : values[i / span_size];
    }
  }
}

/// Reads a checkpoint and a model's folder alike.
class ComparedSide {
 public:
  explicit ComparedSide(const Path& folder) {
    if (is_present(folder / "config.json") || is_present(folder / "adapter_config.json")) {
      open_model(folder);
    } else {
      checkpoint_.emplace(folder).open_all_shards();
      tensors_ = checkpoint_->manifest().tensors;
    }
    number_tensors();
  }

  /// An export may name and stack a checkpoint's tensors in another way. If it is of the same
  /// model, it is read in the checkpoint's terms.
  void follow(ComparedSide& other) {
    if (!model_ || !other.checkpoint_) return;
    model_->expect_form(ExportForm::among(other.checkpoint_->small_files()).form);
    try {
      model_->check(other.tensors_, {"*.default*"});
    } catch (const InputError&) {
      return model_->expect_form({});
    }
    tensors_ = other.tensors_;
    dtype_ = model_->common_dtype(tensors_);
    number_tensors();
  }

  const std::vector<TensorSpec>& tensors() const { return tensors_; }
  DType dtype() const { return dtype_; }
  bool is_checkpoint() const { return checkpoint_.has_value(); }
  const States& stored_states() const { return checkpoint_.value().manifest().states; }
  bool has_state(std::string_view state) const {
    return checkpoint_ ? checkpoint_->manifest().has_state(state) : state == master_state;
  }

  /// Empty if it lacks the tensor or the state.
  std::vector<Index> shape_of(std::string_view state, const std::string& name) const {
    if (!has_state(state) || !numbers_.contains(name)) return {};
    const Index number = numbers_.at(name);
    if (checkpoint_ &&
        !checkpoint_->manifest().holds(number, checkpoint_->manifest().number_of(state)))
      return {};
    return tensors_[number].shape;
  }

  /// The values last until the next call.
  std::span<float> read(std::string_view state, const std::string& name, Index first) {
    const Index number = numbers_.at(name);
    const Index room = std::ssize(buffer_) * block_size;
    const std::span values(buffer_.front().data(),
                           std::min(room, tensors_[number].elements() - first));
    if (checkpoint_) {
      const State& kind = stored_states()[checkpoint_->manifest().number_of(state)];
      checkpoint_->read(state, number, first,
                        std::as_writable_bytes(values).first(kind.bytes_of(std::ssize(values))));
      widen_in_place(kind.type, values);
    }
    if (model_) model_->read(tensors_[number], first, values);
    return values;
  }

  /// Reads a tensor that has nothing to be compared with, since `verify` needs every element.
  void pass_over(std::string_view state, const std::string& name) {
    if (!checkpoint_ || shape_of(state, name).empty()) return;
    for (Index first = 0; first < tensors_[numbers_.at(name)].elements();) {
      first += std::ssize(read(state, name, first));
    }
  }

  void verify(std::string_view state) const {
    if (checkpoint_ && has_state(state)) checkpoint_->verify(state);
  }

 private:
  void number_tensors() {
    numbers_.clear();
    for (Index number = 0; number < std::ssize(tensors_); ++number) {
      numbers_[tensors_[number].name] = number;
    }
  }

  void open_model(const Path& folder) {
    const bool is_adapter = is_present(folder / "adapter_config.json");
    const SafetensorsReader& model = model_.emplace(folder, is_adapter ? "adapter_model" : "model");
    std::vector<std::string> scalars;  // Only a tower has them.
    for (const auto& [name, shape] : model.shapes()) {
      if (shape.empty()) {
        scalars.push_back(name);
        continue;
      }
      TensorSpec& tensor = tensors_.emplace_back();
      tensor.name = name;
      tensor.shape = shape;
    }
    model.check(tensors_, scalars);
    // An adapter repeats some tensors for transformers.
    std::erase_if(tensors_, [&](const TensorSpec& tensor) {
      return is_adapter && tensor.name.find(".default") != std::string::npos;
    });
    dtype_ = model.common_dtype(tensors_);
  }

  std::optional<CheckpointReader> checkpoint_;
  std::optional<SafetensorsReader> model_;
  std::vector<TensorSpec> tensors_;
  std::map<std::string, Index> numbers_;
  DType dtype_ = DType::fp32;
  std::vector<Block> buffer_ = std::vector<Block>(1024);
};

using ComparedSides = std::array<ComparedSide, 2>;

void round_as_exported(std::span<float> values, DType dtype) {
  if (dtype == DType::fp32) return;
  for (float& value : values) {
    std::uint16_t narrow = 0;
    store_number(&narrow, dtype, 0, value);
    value = load_number(&narrow, dtype, 0);
  }
}

void widen_gap(TensorGap& gap, Index first, std::span<const float> a, std::span<const float> b) {
  if (std::memcmp(a.data(), b.data(), a.size_bytes()) == 0) return;
  for (Index i = 0; i < std::ssize(a); ++i) {
    if (std::bit_cast<std::uint32_t>(a[i]) == std::bit_cast<std::uint32_t>(b[i])) continue;
    double distance = std::abs(double{a[i]} - double{b[i]});
    if (std::isnan(distance)) distance = INFINITY;
    if (++gap.differing > 1 && distance <= gap.largest) continue;
    gap.largest = distance;
    gap.element = first + i;
    gap.values = {a[i], b[i]};
  }
}

void compare_state(ComparedSides& sides, std::string_view state, TensorGaps& gaps) {
  std::vector<TensorSpec> all = sides[0].tensors();
  for (const TensorSpec& tensor : sides[1].tensors()) {
    if (sides[0].shape_of(master_state, tensor.name).empty()) all.push_back(tensor);
  }
  gaps.compared = std::ssize(all);
  for (const TensorSpec& tensor : all) {
    TensorGap gap{tensor.name,
                  std::string(state),
                  {sides[0].shape_of(state, tensor.name), sides[1].shape_of(state, tensor.name)}};
    if (gap.shapes[0] != gap.shapes[1]) {
      for (ComparedSide& side : sides) side.pass_over(state, tensor.name);
      gaps.differing.push_back(gap);
      continue;
    }
    for (Index first = 0; !gap.shapes[0].empty() && first < tensor.elements();) {
      const std::span<float> a = sides[0].read(state, tensor.name, first);
      const std::span<float> b = sides[1].read(state, tensor.name, first);
      if (sides[0].dtype() == DType::fp32) round_as_exported(a, sides[1].dtype());
      if (sides[1].dtype() == DType::fp32) round_as_exported(b, sides[0].dtype());
      widen_gap(gap, first, a, b);
      first += std::ssize(a);
    }
    if (gap.differing > 0) gaps.differing.push_back(gap);
  }
  for (const ComparedSide& side : sides) side.verify(state);
}

}  // namespace

TensorGaps compare_tensors(const std::array<Path, 2>& folders) {
  ComparedSides sides{ComparedSide(folders[0]), ComparedSide(folders[1])};
  sides[0].follow(sides[1]);
  sides[1].follow(sides[0]);
  TensorGaps gaps{0, {}, {sides[0].dtype(), sides[1].dtype()}};
  compare_state(sides, master_state, gaps);
  if (!gaps.differing.empty() || !sides[0].is_checkpoint() || !sides[1].is_checkpoint())
    return gaps;
  for (const State& state : sides[0].stored_states()) {
    if (state.name != master_state) compare_state(sides, state.name, gaps);
  }
  for (const State& state : sides[1].stored_states()) {
    if (!sides[0].has_state(state.name)) compare_state(sides, state.name, gaps);
  }
  return gaps;
}

}  // namespace lockstep
