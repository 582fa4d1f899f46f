// Times turning one micro-batch's weight gradients into integers and adding them.
// Usage: integer_sums CONFIG
#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "io/text/json.hpp"
#include "model/core/gpus.hpp"
#include "model/model.hpp"

namespace lockstep {
namespace {

void time_sums(const Path& config) {
  visible_gpus();  // For its advice, where there is none.
  const Device device(1);
  const ExecSpace& space = device.space();
  const Model model = build_model(read_json_object(config));
  const Index largest = std::ranges::max(model.tensors, {}, &TensorSpec::elements).elements();
  const Index sum_bytes = model.parameter_count() * Index{sizeof(Fixed)};
  const Buffer terms = Buffer::on_device("terms", largest * Index{sizeof(float)});
  const Buffer sums = Buffer::on_device("sums", sum_bytes + page_bytes);
  constexpr unsigned char of_a_small_float = 0x38;
  fill_bytes(space, terms.data(), largest * Index{sizeof(float)}, of_a_small_float);
  fill_bytes(space, sums.data(), sum_bytes + page_bytes, 0);

  std::vector<double> seconds;
  for (int round = 0; round < 11; ++round) {
    fence(space);
    const auto start = std::chrono::steady_clock::now();
    Accumulator next{reinterpret_cast<Fixed*>(sums.data()), term_limit(11),
                     reinterpret_cast<std::int32_t*>(sums.data() + sum_bytes)};
    for (const TensorSpec& tensor : model.tensors) {
      const auto* term = reinterpret_cast<const float*>(terms.data());
      tuned_kernels().add_terms(space, {{term}, {{tensor.elements(), next}}});
      next.sums += tensor.elements();
    }
    fence(space);
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  fmt::print("{{\"seconds\": {}}}\n", seconds[seconds.size() / 2]);
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::invalid_argument("expected CONFIG");
    lockstep::time_sums(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "integer_sums: %s\n", error.what());
    return 1;
  }
}
