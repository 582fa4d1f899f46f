#include "parallel/comm/collectives.hpp"

namespace lockstep {

std::unique_ptr<Collectives> make_collectives(const Topology& topology, bool /*avoids_nccl*/) {
  return std::make_unique<MpiCollectives>(topology);
}

}  // namespace lockstep
