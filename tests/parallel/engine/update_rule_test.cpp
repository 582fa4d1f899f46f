// A second update rule, which the engine, the planner and checkpoints must follow.
#include <numeric>

#include "app/job/resume.hpp"
#include "app/planning/checkpoint_size.hpp"
#include "io/checkpoint/reader.hpp"
#include "model/kernels/host/optimizer.hpp"
#include "parallel/engine/adamw_rule.hpp"
#include "parallel/planning/planner.hpp"
#include "tests/support/baseline.hpp"

namespace lockstep::test {
namespace {

/// PyTorch's SGD with a momentum of one half. It takes the device for a CPU.
class MomentumRule : public UpdateRule {
 public:
  States states_of(const TensorSpec& /*tensor*/) const override { return {{"momentum"}}; }

  void update_on_device(const Compute& /*compute*/, const UpdateStep& step,
                        const UpdateSlice& slice) const override {
    for (Index i = 0; i < slice.count; ++i) {
      update(step, slice, i, slice.gradient.take(i));
    }
  }

  std::uint64_t update_on_host(const UpdateStep& step, const UpdateSlice& slice,
                               std::uint64_t digest_seed) const override {
    for (Index i = 0; i < slice.count; ++i) update(step, slice, i, slice.gradient.take(i));
    return host::digest(slice.master, slice.count, digest_seed);
  }

 private:
  static void update(const UpdateStep& step, const UpdateSlice& slice, Index i, float gradient) {
    float& momentum = reinterpret_cast<float*>(slice.states[0])[i];
    momentum = momentum / 2 + gradient * step.gradient_factor;
    slice.master[i] -= static_cast<float>(step.rate) * momentum;
    if (!slice.compute.empty()) slice.compute.store(0, i, slice.master[i]);
  }
};

Optimization momentum_descent(double clip_norm) {
  return {std::make_shared<MomentumRule>(), clip_norm};
}

/// One rank's surroundings.
struct RuleSite {
  RuleSite(const Communicator& ranks, int shard_size)
      : topology(Topology::create(ranks, shard_size)) {}

  Scratch scratch;
  Topology topology;
  MpiCollectives collectives{topology};
  Waits waits;
  Machine machine{space(), tuned_kernels(), topology, collectives, waits, 2, scratch / "offload"};
};

class SecondRule : public testing::Test {
 protected:
  Workload work_with(const Optimization& optimization, DType dtype = DType::bf16) const {
    return {inputs.model, dtype, inputs.data.largest_batch(1), optimization};
  }

  /// The first element of the embedding, from 1, after each of three steps with a gradient of 2.
  std::vector<float> descend(double clip_norm, DType dtype, Tier tier) const {
    const RuleSite site(alone(), 1);
    RankContext rank(work_with(momentum_descent(clip_norm), dtype), {.homes = {tier, tier}}, 1,
                     &site.machine);
    WeightStore weights(rank);
    GradientStore gradients(rank);
    Optimizer optimizer(rank, weights, gradients);
    rank.arena.seal(site.machine.offload_folder);
    weights.load([](const TensorSpec&, Index, std::span<float> all) { std::ranges::fill(all, 1); });
    const TensorId table = inputs.model.embedding_table;
    std::vector<float> seen;
    for (int step = 0; step < 3; ++step) {
      gradients.begin_step({}, 1);
      for (int unit = inputs.model.unit_count() - 1; unit >= 0; --unit) {
        const std::vector<Accumulator>& sums = gradients.open(unit);
        if (unit == 0) sums[table].sums[0] += to_fixed(2);
        gradients.close(unit);
      }
      optimizer.start_update(0.125, gradients.finish_step().norm);
      optimizer.finish_update();
      seen.push_back(weights.acquire(0)[table].load(0, 0));
    }
    return seen;
  }

  Inputs inputs = read_inputs(fixture("untied"), {"--data", fixture("rows.jsonl")});
};

TEST_F(SecondRule, MovesAWeightAsWorkedOutByHandOnEveryTier) {
  for (const DType dtype : {DType::fp32, DType::bf16}) {
    for (const Tier tier : all_tiers) {
      // The momentum is 2, 3 and 3.5.
      EXPECT_THAT(descend(0, dtype, tier), ElementsAre(0.75, 0.375, -0.0625)) << name_of(tier);
      EXPECT_THAT(descend(1, dtype, tier),
                  testing::Pointwise(testing::FloatNear(1e-6), {0.875, 0.6875, 0.46875}));
    }
  }
}

TEST_F(SecondRule, IsPlannedWithOneStateLessThanAdamW) {
  const Workload with_one = work_with(momentum_descent(1));
  const Workload with_two = work_with(adamw_optimization({}));
  const Placement placement{.homes = {Tier::disk}};
  const auto on_disk = [&](const Workload& work) {
    return Engine(work, placement, 1).footprint()[Tier::disk].at("optimizer");
  };
  EXPECT_EQ(3 * on_disk(with_one), 2 * on_disk(with_two));
  const auto written = [&](const Workload& work) {
    return Engine(work, placement, 1).count_traffic(1, work.largest).update.disk_written;
  };
  EXPECT_EQ(written(with_one), on_disk(with_one));
  EXPECT_EQ(CheckpointSize::of(with_one, 1).value_bytes, 8 * inputs.model.parameter_count());
  // On the device, an update in bf16 moves 30 bytes and each state twice.
  const auto updating = [](const Workload& work) {
    return Planner(work, 1, {.ranks = 1}).step_time({})[Cost::update];
  };
  EXPECT_NEAR(updating(with_one) / updating(with_two), (30 + 16.0) / (30 + 24.0), 1e-9);
}

TEST_F(SecondRule, LeavesNoTraceOfGradientsThatWereDiscarded) {
  const std::vector<MicroBatch> batches = inputs.data.micro_batches(std::vector<Index>{0, 1}, 1);
  const auto digest_after = [&](bool discards_first) {
    const RuleSite site(alone(), 1);
    Engine engine(work_with(momentum_descent(0)), {}, site.machine);
    engine.load(std::bind_front(&Inputs::initial_weights, &inputs));
    const std::uint64_t loaded = engine.digest();
    if (discards_first) {
      engine.compute_gradients(batches);
      EXPECT_THROW(engine.compute_gradients(batches), std::logic_error);
      engine.discard_gradients();
      EXPECT_THROW(engine.apply_update(0.1), std::logic_error);
    }
    engine.compute_gradients(batches);
    EXPECT_EQ(engine.digest(), loaded);
    engine.apply_update(0.1);
    EXPECT_NE(engine.digest(), loaded);
    return engine.digest();
  };
  EXPECT_EQ(digest_after(true), digest_after(false));
}

class FourRanksSecondRule : public SecondRule {
 protected:
  /// Goes on from the newest checkpoint in `run`, if any, for one step, which it saves.
  std::uint64_t take_leg(const Communicator& ranks, const Placement& placement,
                         const Optimization& optimization, const std::string& run) const {
    const Checkpoints checkpoints(folder / run);
    const RuleSite site(ranks, placement.shard_size);
    Engine engine(work_with(optimization), placement, site.machine);
    engine.load(std::bind_front(&Inputs::initial_weights, &inputs));
    restore_newest(ranks, engine, inputs.model.tensors, checkpoints, [](const Manifest&) {});
    const std::uint64_t digest = take_step(engine);

    Saver::Setup setup{checkpoints, {}};
    for (const char* part : {"recipe", "config", "fingerprints"}) {
      setup.manifest.identity[part] = Json::object();
    }
    setup.manifest.tensors = inputs.model.tensors;
    Saver saver(ranks, engine, setup);
    saver.start({engine.updates(), engine.updates()});
    saver.expect_digest(engine.updates(), digest);
    saver.advance(Saver::Until::published);
    return digest;
  }

  std::uint64_t take_step(Engine& engine) const {
    std::vector<Index> rows(3);
    std::iota(rows.begin(), rows.end(), 3 * engine.updates());
    engine.compute_gradients(inputs.data.micro_batches(rows, 1));
    engine.apply_update(0.1);
    return engine.digest();
  }

  Path first_checkpoint_of(const std::string& run) const {
    return Checkpoints(folder / run).of_step(1);
  }

  void TearDown() override { world().lowest(0); }

  Scratch scratch;
  Path folder = world().broadcast(scratch / "", 0);
};

TEST_F(FourRanksSecondRule, ResumesOnOtherLayoutsAndTiersWithEqualBits) {
  const RuleSite site(alone(), 1);
  Engine plain(work_with(momentum_descent(1)), {}, site.machine);
  plain.load(std::bind_front(&Inputs::initial_weights, &inputs));
  for (const Placement& placement :
       {Placement{3, 4, 1, Recompute::none, {Tier::disk, Tier::host}, Stress{1}}, Placement{1, 2},
        Placement{2, 4, 1, Recompute::full, {Tier::host, Tier::disk}, Stress{2}},
        Placement{0, 1, 1, Recompute::none, {Tier::disk}}}) {
    EXPECT_EQ(take_leg(world(), placement, momentum_descent(1), "run"), take_step(plain))
        << describe(placement);
  }
  CheckpointReader reader(first_checkpoint_of("run"));
  EXPECT_THAT(reader.manifest().states, ElementsAre(State{"master"}, State{"momentum"}));
  double squares = 0;
  reader.scan("momentum", [&](const TensorSpec&, std::span<const float> values) {
    for (const double value : values) squares += value * value;
  });
  EXPECT_NEAR(squares, 1, 1e-4) << "the first momentum is the clipped gradient";
}

TEST_F(FourRanksSecondRule, NamesTheStateThatACheckpointOfAnotherRuleLacks) {
  take_leg(world(), {1, 4}, momentum_descent(1), "momentum");
  take_leg(world(), {1, 4}, adamw_optimization({}), "adamw");
  const auto refuses = [&](const Optimization& optimization, const char* run, const char* words) {
    const auto resume = [&] { take_leg(world(), {1, 4}, optimization, run); };
    EXPECT_THAT(resume, testing::Throws<AgreedError>(
                            AllOf(testing::Property(&AgreedError::what, HasSubstr(words)),
                                  testing::Property(&AgreedError::code, ExitCode::bad_input))));
  };
  refuses(momentum_descent(1), "adamw", "lacks the state momentum, which the optimizer needs");
  refuses(adamw_optimization({}), "momentum", "lacks the state first_moment,");
}

}  // namespace
}  // namespace lockstep::test
