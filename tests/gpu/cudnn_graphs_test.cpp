// Lockstep never asks cuDNN whether to use it, so every graph that its rule makes must have a
// deterministic kernel within its workspace. The real cuDNN answers that without a GPU.
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <set>

#include "model/kernels/cuda/cuda.hpp"
#include "model/kernels/cuda/cudnn.hpp"
#include "tests/gpu/attention_shapes.hpp"

namespace lockstep::test {
namespace {

struct Card {
  int architecture, multiprocessors, shared_kibibytes, threads;

  /// From NVIDIA's tables of compute capabilities. No field was read from a real card.
  std::string description() const {
    const nlohmann::json fields{{"deviceVer", architecture * 10},
                                {"driverVer", 13000},
                                {"deviceName", "NVIDIA"},
                                {"multiProcessorCount", multiprocessors},
                                {"warpSize", 32},
                                {"maxSharedMemoryPerBlock", 48 << 10},
                                {"maxSharedMemoryPerBlockOptin", shared_kibibytes << 10},
                                {"reservedSharedMemoryPerBlock", 1024},
                                {"maxRegistersPerSM", 65536},
                                {"regsPerBlock", 65536},
                                {"maxCtasPerSM", threads / 64},
                                {"maxThreadsPerBlock", 1024},
                                {"maxThreadsPerSM", threads},
                                {"maxBlockSize", {1024, 1024, 64}},
                                {"maxGridSize", {2147483647, 65535, 65535}},
                                {"totalGlobalMem", Index{80} << 30},
                                {"l2CacheSize", 40 << 20},
                                {"smClockRateKHz", 1'700'000},
                                {"memClockRateKHz", 2'600'000},
                                {"supportCoopLaunch", 1},
                                {"pciDeviceId", 0},
                                {"isTccDriver", 0},
                                {"cudaDeviceId", 0}};
    return fields.dump();
  }
};

class CudnnGraphs : public testing::TestWithParam<Card> {
 protected:
  void SetUp() override {
    if (cuda::cudnn_version() < cuda::oldest_cudnn) GTEST_SKIP() << "this cuDNN is not used";
  }

  static std::string objection(const gpu::DenseProblem& problem) {
    return cuda::cudnn_objection(problem, GetParam().architecture, GetParam().description());
  }

  void check(const AttentionShape& shape, const std::vector<Index>& lengths, bool is_full,
             Lying lying, DType dtype) {
    for (const gpu::AttentionCall& call :
         calls_of(shape, lengths, is_full, GetParam().architecture, lying, dtype)) {
      if (!call.problem || !checked.insert(call.problem.value().key()).second) continue;
      EXPECT_EQ(objection(call.problem.value()), "")
          << testing::PrintToString(call.problem.value().key());
    }
  }

  std::set<decltype(gpu::DenseProblem{}.key())> checked;
};

TEST_P(CudnnGraphs, HaveAKernelWithinTheirWorkspace) {
  // Of Qwen2.5 0.5B, 1.5B and 7B, Llama 3 8B and 70B, Llama 2 7B, Phi-3, GPT-2 XL, OPT 2.7B and
  // SmolLM2 135M.
  for (const AttentionShape& shape : {AttentionShape{14, 2, 64},
                                      {12, 2, 128},
                                      {28, 4, 128},
                                      {32, 8, 128},
                                      {64, 8, 128},
                                      {32, 32, 128},
                                      {32, 32, 96},
                                      {25, 25, 64},
                                      {32, 32, 80},
                                      {9, 3, 64}}) {
    for (const auto& [rows, length] : {std::pair<Index, Index>{16, 1024},
                                       {3, 384},
                                       {1, 128},
                                       {7, 4096},
                                       {2, 12'288},
                                       {1, 131'072}}) {
      check(shape, std::vector(rows, length), true, Lying::side_by_side, DType::bf16);
    }
    check(shape, std::vector<Index>(4, 2048), true, Lying::apart, DType::fp16);
    check(shape, gpu::compiled_row_lengths(131'072), false, Lying::side_by_side, DType::bf16);
    check(shape, {3000}, false, Lying::apart, DType::fp16);
  }
  for (Index size = 8; size <= 128; size += 8) {
    check({4, 2, size}, {128, 128}, true, Lying::side_by_side, DType::bf16);
    check({4, 1, size}, {2049}, false, Lying::side_by_side, DType::bf16);
  }
  EXPECT_GT(checked.size(), 250U);
  std::cout << checked.size() << " graphs\n";
}

TEST_P(CudnnGraphs, AreRefusedWhereTheRuleLeavesThemOut) {
  const auto backward = [](const gpu::DenseShape& shape) {
    return objection({true, shape, false, shape.heads * shape.head_size,
                      shape.key_heads * shape.head_size, shape.heads * shape.head_size,
                      shape.library_bytes()});
  };
  EXPECT_NE(backward({DType::bf16, 1, 128, 8, 8, 100}), "");
  const std::string of_long_row = backward({DType::bf16, 1, 32'768, 7, 1, 64});
  if (GetParam().architecture / 10 == 10) {
    EXPECT_EQ(of_long_row, "");
  } else {
    EXPECT_THAT(of_long_row, testing::HasSubstr("workspace"));
  }
}

INSTANTIATE_TEST_SUITE_P(Cards, CudnnGraphs,
                         testing::Values(Card{80, 108, 163, 2048}, Card{86, 84, 99, 1536},
                                         Card{89, 142, 99, 1536}, Card{90, 132, 227, 2048},
                                         Card{100, 148, 227, 2048}, Card{120, 170, 99, 1536}),
                         [](const auto& given) {
                           return "sm_" + std::to_string(given.param.architecture);
                         });

}  // namespace
}  // namespace lockstep::test
