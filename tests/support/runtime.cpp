#include "tests/support/runtime.hpp"

#include <gtest/gtest.h>

#include "io/checkpoint/hdf5.hpp"

namespace lockstep::test {
namespace {

struct Runtime {
  MpiSession mpi;
  Communicator world = mpi.world();
  Communicator alone = world.split(world.rank(), 0);
  Device device{world.size() == 1 ? 2 : 1};
};

const Runtime* runtime = nullptr;

}  // namespace

const ExecSpace& space() { return runtime->device.space(); }
const Communicator& world() { return runtime->world; }
const Communicator& alone() { return runtime->alone; }

}  // namespace lockstep::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  lockstep::hdf5::start();
  const lockstep::test::Runtime started;
  lockstep::test::runtime = &started;
  const int status = RUN_ALL_TESTS();
  lockstep::test::runtime = nullptr;
  // A filter that matches nothing must not pass.
  return testing::UnitTest::GetInstance()->test_to_run_count() == 0 ? 1 : status;
}
