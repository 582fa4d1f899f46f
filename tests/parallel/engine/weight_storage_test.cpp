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

/// bf16 rounds most of these.
float numbered_weight(const TensorSpec& tensor, Index element) {
  return static_cast<float>(tensor.key() % 1000 + element);
}

void expect_numbered_weights(const RankContext& rank, int unit, const std::vector<Matrix>& table) {
  for (const GroupId group : rank.groups_of(unit, Groups::all)) {
    for (const TensorId id : rank.model.groups[group]) {
      const TensorSpec& tensor = rank.model.tensors[id];
      const DType dtype = tensor.frozen ? DType::fp32 : DType::bf16;
      ASSERT_EQ(table[id].dtype, dtype) << tensor.name;
      for (Index i = 0; i < tensor.elements(); ++i) {
        float stored = 0;
        store_number(&stored, dtype, 0, numbered_weight(tensor, i));
        ASSERT_EQ(load_number(table[id].data, dtype, i), load_number(&stored, dtype, 0))
            << tensor.name;
      }
    }
  }
}

TEST(FourRanksWeightStorage, GroupsOfTwoTypesShareWindowsGathersAndHashes) {
  const Inputs inputs = inputs_with_frozen_groups();
  const Scratch scratch;
  const Topology topology = Topology::create(world(), 4);
  MpiCollectives collectives(topology);
  Waits waits;
  const Machine machine{space(), tuned_kernels(), topology, collectives, waits};
  for (const int zero : {1, 3}) {
    for (const Tier tier : all_tiers) {
      const Placement placement{zero, 4, 1, Recompute::none, {Tier::device, tier}, Stress{1}};
      SCOPED_TRACE(describe(placement));
      RankContext rank(workload_of(inputs), placement, 4, &machine);
      for (const GroupId group : rank.groups(Groups::frozen)) {
        rank.storage[group].type = StorageType(DType::fp32);
      }
      WeightStore weights(rank);
      rank.arena.seal(scratch / "offload");
      weights.load([](const TensorSpec& tensor, Index first, std::span<float> values) {
        for (float& value : values) value = numbered_weight(tensor, first++);
      });
      for (const GroupId group : rank.groups(Groups::all)) weights.publish(group, {});
      for (int unit = 0; unit < inputs.model.unit_count(); ++unit) {
        expect_numbered_weights(rank, unit, weights.acquire(unit));
      }
      EXPECT_EQ(weights.changed_frozen_tensor(), std::nullopt);

      Index bytes = 0;
      for (const GroupId group : rank.groups(Groups::all)) {
        bytes += rank.maps[group].elements() * (is_frozen(inputs.model, group) ? 4 : 2);
      }
      EXPECT_EQ(rank.copies.traffic().sent, bytes / 4 * 3);
      rank.wait(weights.end(), Awaited::weights);
      rank.meet();
    }
  }
}

}  // namespace
}  // namespace lockstep::test
