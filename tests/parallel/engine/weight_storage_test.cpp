// Each group's bytes follow its own storage type, whatever type the model computes in.
#include "tests/support/baseline.hpp"

namespace lockstep::test {
namespace {

Inputs inputs_with_frozen_groups() {
  return read_inputs(fixture("untied"),
                     {"--data", fixture("rows.jsonl"), "--lora-rank=4", "--precision=bf16"});
}

TEST(WeightStorage, OnlyTrainedGroupsHaveAMaster) {
  using Master = GroupStorage::Master;
  const Inputs inputs = inputs_with_frozen_groups();
  Workload work = workload_of(inputs);
  const RankContext rank(work, {}, 1, nullptr);
  const auto master_of = [&](Groups which) {
    return GroupStorage::of(work, rank.groups(which).front()).master;
  };
  EXPECT_EQ(master_of(Groups::frozen), Master::none);
  EXPECT_EQ(master_of(Groups::trained), Master::separate);
  work.dtype = DType::fp32;
  EXPECT_EQ(master_of(Groups::frozen), Master::none);
  EXPECT_EQ(master_of(Groups::trained), Master::shared);
  work.dtype = DType::fp16;
  work.optimization.reset();
  EXPECT_EQ(master_of(Groups::trained), Master::none);
}

TEST(WeightStorage, GroupsAreDividedUntilTheirTensorsAreStoredAlike) {
  const Inputs inputs = read_inputs(
      fixture("untied"), {"--data", fixture("rows.jsonl"), "--lora-rank=4", "--quantize=nf4"});
  const Workload work = workload_of(inputs);
  std::vector<Index> bytes_of_a_block;
  for (const GroupId group : inputs.model.unit(1).groups())
    bytes_of_a_block.push_back(GroupStorage::of(work, group).type.bytes_of(block_size));
  // The norms, the matrices and the adapters.
  EXPECT_THAT(bytes_of_a_block, testing::UnorderedElementsAre(4096, 576, 4096));
}

}  // namespace
}  // namespace lockstep::test
