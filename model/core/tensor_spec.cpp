#include "model/core/tensor_spec.hpp"

#include <xxhash.h>

#include "model/core/random.hpp"
#include "model/core/team.hpp"

namespace lockstep {

std::uint64_t TensorSpec::key() const { return XXH64(name.data(), name.size(), 0); }

void draw_initial_values(const TensorSpec& tensor, std::uint64_t seed, Index first, Index count,
                         float* values) {
  const RandomStream stream = RandomStream(seed).branch(for_initial_weights).branch(tensor.key());
  const Initializer& rule = tensor.initializer;
  const Index zeros_begin = rule.zero_row * tensor.columns();
  const Index zeros_end = zeros_begin + tensor.columns();
  // A GPU would otherwise wait minutes for the weights of a large model.
  share_ranges(count, Index{1} << 14, [&](Index begin, Index end) {
    for (Index element = first + begin; element < first + end; ++element) {
      const bool is_zero = zeros_begin <= element && element < zeros_end;
      const float value =
          rule.uniform_bound > 0
              ? rule.uniform_bound * static_cast<float>(2 * stream.uniform(element) - 1)
              : rule.mean + rule.deviation * stream.normal(element);
      values[element - first] = is_zero ? 0 : value;
    }
  });
}

}  // namespace lockstep
