#include "parallel/comm/collectives.hpp"

namespace lockstep {

std::unique_ptr<Collectives> make_collectives(const Topology& topology, bool /*gpus_are_shared*/) {
  return std::make_unique<MpiCollectives>(topology);
}

}  // namespace lockstep
