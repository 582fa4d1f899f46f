// Turns the fp32 terms of several micro-batches into integers, in one pass over their sums.
#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/pack.hpp"

namespace lockstep::gpu {
namespace {

/// Queries, keys and values.
constexpr int tensors_in_a_launch = 3;

/// A thread takes one pack of up to `most` terms. All arrays are indexed by unrolled loops, since
/// an index that is known only at run time would move them to local memory.
template <int most, int width>
struct AddTerms {
  /// So many loads are in flight before the first is used. More would cost threads.
  static constexpr int round = most < 8 ? most : 8;

  Array<const float*, most> terms;
  int count;
  Array<Accumulator, tensors_in_a_launch> accumulators;
  Array<Index, tensors_in_a_launch> starts;  ///< In a term.

  LOCKSTEP_INLINE void operator()(Index pack) const {
    const Index at = starts[0] + pack * width;
    Accumulator accumulator = accumulators[0];
    Index start = starts[0];
    LOCKSTEP_UNROLL
    for (int tensor = 1; tensor < tensors_in_a_launch; ++tensor) {
      if (at < starts[tensor]) continue;
      accumulator = accumulators[tensor];
      start = starts[tensor];
    }

    auto& place = pack_at<width>(accumulator.sums + (at - start));
    Pack<Fixed, width> sums = place;
    std::int32_t largest = 0;
    LOCKSTEP_UNROLL
    for (int first = 0; first < most; first += round) {
      if (first >= count) break;
      Array<Floats<width>, round> values{};
      LOCKSTEP_UNROLL
      for (int term = 0; term < round; ++term) {
        if (first + term < count) values[term] = pack_at<width>(terms[first + term] + at);
      }
      LOCKSTEP_UNROLL
      for (int term = 0; term < round; ++term) {
        if (first + term >= count) break;
        LOCKSTEP_UNROLL
        for (int i = 0; i < width; ++i) {
          const float value = values[term][i];
          sums[i] += accumulator.convert(within(value, accumulator.limit) ? value : 0.0F);
          largest = magnitude_bits(value) > largest ? magnitude_bits(value) : largest;
        }
      }
    }
    place = sums;
    // If any term was left out, the largest was.
    if (!within(bits_as<float>(largest), accumulator.limit)) {
      Kokkos::atomic_fetch_max(accumulator.rejected, largest);
    }
  }
};

template <int most, int width>
void launch_terms(const ExecSpace& space, const Terms& terms) {
  const std::vector<Terms::Tensor>& tensors = terms.tensors;
  for (std::size_t first = 0; first < terms.values.size(); first += most) {
    AddTerms<most, width> kernel{};
    kernel.count = static_cast<int>(std::min<std::size_t>(most, terms.values.size() - first));
    for (int term = 0; term < kernel.count; ++term) kernel.terms[term] = terms.values[first + term];
    Index end = 0;
    for (std::size_t next = 0; next < tensors.size();) {
      for (int tensor = 0; tensor < tensors_in_a_launch; ++tensor) {
        kernel.starts[tensor] = end;
        if (next == tensors.size()) continue;
        kernel.accumulators[tensor] = tensors[next].accumulator;
        end += tensors[next++].elements;
      }
      for_each_index(space, "add_terms", (end - kernel.starts[0]) / width, kernel);
    }
  }
}

void add_terms(const ExecSpace& space, const Terms& terms) {
  constexpr int width = 4;
  bool packed = true;
  for (const float* term : terms.values) packed = packed && is_aligned(term, 16);
  for (const auto& [elements, accumulator] : terms.tensors) {
    packed = packed && elements % width == 0 && is_aligned(accumulator.sums, 16);
  }
  if (!packed) return launch_terms<Terms::most_in_a_pass, 1>(space, terms);
  // Few terms need more threads to keep the memory busy, so fewer registers.
  if (terms.values.size() <= 2) return launch_terms<2, width>(space, terms);
  launch_terms<Terms::most_in_a_pass, width>(space, terms);
}

}  // namespace

void install_terms(Kernels& kernels) { kernels.add_terms = add_terms; }

}  // namespace lockstep::gpu
