// The bytes that a GPU moves for each token, as docs/gpu-kernels.md has them.
#include "jobs/benchmark/traffic.hpp"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tests/support/runtime.hpp"

namespace lockstep::test {
namespace {

/// With the sizes of Qwen2.5-0.5B.
GpuTraffic traffic_of(const char* type) {
  const nlohmann::json config{
      {"model_type", type},      {"hidden_size", 896},        {"intermediate_size", 4864},
      {"num_hidden_layers", 24}, {"num_attention_heads", 14}, {"num_key_value_heads", 2},
      {"head_dim", 64},          {"vocab_size", 151936},      {"tie_word_embeddings", true}};
  return count_traffic(space(), build_model(config), {});
}

TEST(BytesPerToken, IsCountedAsOneWouldByHand) {
  constexpr double hidden = 896;
  constexpr double inner = 4864;
  constexpr double layers = 24;
  const GpuTraffic traffic = traffic_of("qwen2");
  EXPECT_NEAR(traffic.passes[GpuTraffic::activations].bytes, layers * 2 * (3 + 6) * inner, 1);
  EXPECT_NEAR(traffic.passes[GpuTraffic::attention].bytes, layers * 2 * 3 * (2 * hidden + 256), 1);
  EXPECT_NEAR(traffic.passes[GpuTraffic::loss].least_bytes, 2.0 * 2 * 151936 * 1023 / 1024, 1);
}

TEST(BytesPerToken, CoversGatesAndRefusesWhatItCannotCount) {
  const auto activations = [](const char* type) {
    return traffic_of(type).passes[GpuTraffic::activations].bytes;
  };
  EXPECT_EQ(activations("gemma3_text"), activations("qwen2"));
  EXPECT_THROW(traffic_of("mixtral"), std::invalid_argument);
  EXPECT_THROW(traffic_of("qwen3_5_text"), std::invalid_argument);
}

TEST(BytesPerToken, DoesNotGrow) {
  const std::array<double, GpuTraffic::kinds> most_kilobytes{4630, 296, 2102, 942, 210,
                                                             58,   150, 912,  622};
  const GpuTraffic traffic = traffic_of("qwen2");
  for (std::size_t kind = 0; kind < most_kilobytes.size(); ++kind) {
    const PassTraffic& pass = traffic.passes.at(kind);
    EXPECT_LE(pass.bytes / 1e3, most_kilobytes.at(kind)) << pass.name;
    EXPECT_GE(pass.bytes, pass.least_bytes) << pass.name;
  }
  // It also norms its queries and keys.
  EXPECT_LE(traffic_of("qwen3").total("", GpuTraffic::activations).bytes / 1e3, 5230);
}

}  // namespace
}  // namespace lockstep::test
