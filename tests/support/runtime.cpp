#include "tests/support/runtime.hpp"

#include <gtest/gtest.h>

#include "app/job/binding.hpp"
#include "io/system/hdf5.hpp"
#include "parallel/comm/affinity.hpp"

namespace lockstep::test {
namespace {

struct Runtime {
  MpiSession mpi;
  Communicator world = mpi.world();
  Communicator alone = world.split(world.rank(), 0);
  Binding binding = Binding::choose(world);
  Device device{world.size() == 1 ? std::min(2, even_share_of_processors(1)) : 1, binding.gpu};
};

const Runtime* runtime = nullptr;

}  // namespace

const ExecSpace& space() { return runtime->device.space(); }
const Communicator& world() { return runtime->world; }
const Communicator& alone() { return runtime->alone; }

std::unique_ptr<Collectives> native_collectives(const Topology& topology) {
  return make_collectives(topology, runtime->binding.nccl_obstacle && topology.world.size() > 1);
}

}  // namespace lockstep::test

int main(int argc, char** argv) try {
  testing::InitGoogleTest(&argc, argv);
  lockstep::hdf5::start();
  const lockstep::test::Runtime started;
  lockstep::test::runtime = &started;
  const int status = RUN_ALL_TESTS();
  lockstep::test::runtime = nullptr;
  // A filter that matches nothing must not pass.
  return testing::UnitTest::GetInstance()->test_to_run_count() == 0 ? 1 : status;
} catch (const std::exception& error) {
  std::fprintf(stderr, "the tests cannot start: %s\n", error.what());
  return 1;
}
