// The attention graphs against cuDNN's own rules, as far as it applies them without a GPU.
#include <gmock/gmock.h>

#include "model/kernels/cuda/cudnn.hpp"

namespace lockstep::test {
namespace {

std::string objection(int architecture, const gpu::PaddedShape& shape, bool backward,
                      bool in_place) {
  const Index queries = shape.heads * shape.head_size;
  const Index keys = shape.key_heads * shape.head_size;
  const Index all = queries + 2 * keys;
  return cuda::cudnn_objection(
      {backward, shape, in_place ? all : queries, in_place ? all : keys, queries, 0}, architecture);
}

TEST(CudnnGraphs, AreValidForRealModels) {
  for (const int architecture : {80, 86, 89, 90}) {
    for (const gpu::PaddedShape& shape : {gpu::PaddedShape{DType::bf16, 16, 1024, 14, 2, 64},
                                          {DType::bf16, 1, 8192, 16, 4, 128},
                                          {DType::fp16, 3, 128, 32, 32, 128},
                                          {DType::bf16, 2, 384, 32, 8, 96}}) {
      for (const bool backward : {false, true}) {
        EXPECT_EQ(objection(architecture, shape, backward, false), "");
        EXPECT_EQ(objection(architecture, shape, backward, true), "");
      }
    }
  }
}

TEST(CudnnGraphs, AreRefusedWhereTheTiledKernelMustRun) {
  EXPECT_THAT(objection(70, {DType::fp16, 1, 128, 8, 8, 64}, false, true),
              testing::HasSubstr("SM80"));
  EXPECT_THAT(objection(80, {DType::bf16, 1, 128, 8, 8, 256}, true, true),
              testing::HasSubstr("128"));
}

}  // namespace
}  // namespace lockstep::test
