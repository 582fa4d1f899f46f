#include "parallel/engine/probe.hpp"

#include <algorithm>
#include <cmath>

#include "model/core/random.hpp"
#include "parallel/engine/gradient_store.hpp"

namespace lockstep {
namespace {

/// Calls `visit(values, first, count)` for each piece of a device array, once it is on the host.
void in_host_pieces(const ExecSpace& space, const void* device, Index elements, Index element_bytes,
                    const std::function<void(const void*, Index, Index)>& visit) {
  const Index most = std::min(elements, Index{1} << 17);
  std::vector<std::int64_t> buffer(most);
  for (Index first = 0; first < elements; first += most) {
    const Index count = std::min(most, elements - first);
    download_bytes(space, static_cast<const std::byte*>(device) + first * element_bytes,
                   buffer.data(), count * element_bytes);
    visit(buffer.data(), first, count);
  }
}

/// Checksums are linear, so that of a sum is the sum of its terms'. With odd factors, a change of
/// any one element shows.
std::uint64_t factor_of_element(Index element) { return RandomStream(0).bits(element) | 1; }

}  // namespace

std::vector<TensorId> Probe::tensors_of(int unit, Groups which) const {
  std::vector<TensorId> all;
  // Experts that stay put work for other ranks' micro-batches too.
  const bool is_slice =
      unit + 1 < rank_.model.unit_count() && rank_.model.layers[unit]->output_planes() == 0;
  if (is_slice && rank_.placement.expert_ranks > 1) return all;
  for (const GroupId group : rank_.groups_of(unit, which)) {
    all.insert(all.end(), rank_.model.groups[group].begin(), rank_.model.groups[group].end());
  }
  return all;
}

void Probe::read(const Part& part, Reading& reading) const {
  const Matrix& values = part.values;
  in_host_pieces(rank_.machine().space, values.data, values.rows * values.columns,
                 size_of(values.dtype), [&](const void* piece, Index first, Index count) {
                   for (Index i = 0; i < count; ++i) {
                     const float value = load_number(piece, values.dtype, i);
                     reading.is_sound = reading.is_sound && std::isfinite(value);
                     reading.checksum +=
                         bits_as<std::uint32_t>(value) * factor_of_element(part.first + first + i);
                   }
                 });
}

void Probe::share(Reading& reading) const {
  std::array<std::int64_t, 2> sums{static_cast<std::int64_t>(reading.checksum),
                                   reading.is_sound ? 0 : 1};
  rank_.sum_in_row(sums);
  reading.checksum = sums[0];
  reading.is_sound = sums[1] == 0;
}

void Probe::after_forward(int unit, const std::vector<Matrix>& weights,
                          std::span<const Part> output) {
  const Model& model = rank_.model;
  const bool is_head = unit + 1 == model.unit_count();
  Reading result{is_head ? "the loss" : "the output of " + model.unit_names[unit]};
  for (const Part& part : output) read(part, result);
  share(result);
  const bool is_first_bad = !result.is_sound && std::ranges::all_of(readings_, &Reading::is_sound);
  for (const TensorId tensor : is_first_bad ? tensors_of(unit, Groups::all) : std::vector<int>()) {
    Reading weight{.what = "the weight " + model.tensors[tensor].name, .is_weight = true};
    read({weights[tensor]}, weight);
    share(weight);
    if (!weight.is_sound) readings_.push_back(weight);
  }
  readings_.push_back(result);
}

std::uint64_t Probe::checksum(TensorId tensor, const Accumulator& gradient) const {
  std::uint64_t sum = 0;
  if (!sums_gradients_) return sum;
  in_host_pieces(rank_.machine().space, gradient.sums, rank_.model.tensors[tensor].elements(),
                 sizeof(Fixed), [&](const void* piece, Index first, Index count) {
                   const auto* sums = static_cast<const std::uint64_t*>(piece);
                   for (Index i = 0; i < count; ++i) sum += sums[i] * factor_of_element(first + i);
                 });
  return sum;
}

// A tied tensor's sums hold what its other unit has added, and on each rank another part of that.
void Probe::before_backward(int unit, const std::vector<Accumulator>& gradients) {
  checksums_before_.clear();
  for (const TensorId tensor : tensors_of(unit, Groups::trained)) {
    checksums_before_.push_back(checksum(tensor, gradients[tensor]));
  }
}

void Probe::after_backward(int unit, const std::vector<Accumulator>& gradients) {
  const std::vector<TensorId> tensors = tensors_of(unit, Groups::trained);
  for (Index i = std::ssize(tensors) - 1; i >= 0; --i) {
    const Accumulator& gradient = gradients[tensors[i]];
    std::int32_t own_rejected = 0;
    download_bytes(rank_.machine().space, gradient.rejected, &own_rejected, sizeof own_rejected);
    std::vector<std::int64_t> sums(rank_.placement.row_ranks + 1);
    sums[rank_.row_rank()] = own_rejected;
    sums.back() = static_cast<std::int64_t>(checksum(tensors[i], gradient) - checksums_before_[i]);
    rank_.sum_in_row(sums);
    const auto rejected =
        static_cast<std::int32_t>(*std::max_element(sums.begin(), sums.end() - 1));
    // What is left out along with a rejected term follows the threads; the largest term does not.
    readings_.push_back({"the gradient of " + rank_.model.tensors[tensors[i]].name,
                         static_cast<std::uint64_t>(rejected != 0 ? rejected : sums.back()),
                         is_usable_term(rejected, rank_.work.optimization.value())});
  }
}

}  // namespace lockstep
