#include "app/layout.hpp"

#include <fmt/core.h>

#include <limits>

#include "model/core/device.hpp"
#include "model/core/errors.hpp"

namespace lockstep {

Layout Layout::read(const Options& options, int ranks, int processors) {
  options.choice("device", {Device::kind()});
  if (ranks > 1 && !Device::shares_host_memory()) {
    throw InputError(
        fmt::format("a CUDA build has no collectives: expected 1 rank, found {}", ranks));
  }
  for (const char* name : {"offload-optimizer", "offload-params", "offload-activations"}) {
    options.choice(name, {"none"});
  }

  Placement placement;
  placement.zero = static_cast<int>(options.integer("zero", 0, 3, ranks > 1 ? 1 : 0));
  placement.shard_size =
      static_cast<int>(options.integer("shard-size", 1, ranks, placement.zero > 0 ? ranks : 1));
  if (ranks % placement.shard_size != 0) {
    options.reject("shard-size", fmt::format("a divisor of the {} ranks", ranks));
  }
  if (placement.zero == 0 && placement.shard_size > 1) {
    options.reject("shard-size", "1, since --zero 0 shards nothing");
  }
  placement.wave = options.integer("wave", 1, Index{1} << 24, 1);
  placement.recompute = options.choice("recompute", {"none", "full"}) == 1;
  if (options.has("stress-seed")) {
    placement.stress_seed = options.integer("stress-seed", 0, std::numeric_limits<Index>::max(), 0);
  }
  return {ranks, static_cast<int>(options.integer("threads", 1, 512, std::min(processors, 512))),
          placement};
}

std::string Layout::shared_options() const {
  return fmt::format("--device {} --zero {} --shard-size {} --wave {} --recompute {}",
                     Device::kind(), placement.zero, placement.shard_size, placement.wave,
                     placement.recompute ? "full" : "none");
}

}  // namespace lockstep
