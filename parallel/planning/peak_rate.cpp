#include "parallel/planning/peak_rate.hpp"

#include <numeric>
#include <vector>

#include "model/core/team.hpp"
#include "model/kernels/host/peak.hpp"

namespace lockstep {

std::optional<double> gpu_peak_flops(std::string_view description, DType precision) {
  struct Card {
    std::string_view name;
    double fp32_teraflops;
    double half_teraflops;
  };
  // A name comes before any that is a part of it.
  for (const Card& card : {Card{"H100 PCIe", 51, 756},
                           {"H100 NVL", 60, 835},
                           {"H200 NVL", 60, 835},
                           {"H100", 67, 989},
                           {"H200", 67, 989},
                           {"A100", 19.5, 312},
                           {"V100-PCIE", 14, 112},
                           {"V100-SXM2", 15.7, 125},
                           {"L40S", 91.6, 362},
                           {"RTX 4090", 82.6, 165},
                           {"RTX 3090", 35.6, 71}}) {
    if (description.find(card.name) == std::string_view::npos) continue;
    if (description.find("MIG") != std::string_view::npos) break;
    return 1e12 * (precision == DType::fp32 ? card.fp32_teraflops : card.half_teraflops);
  }
  return std::nullopt;
}

double cpu_peak_flops(int threads) {
  std::vector<double> rates(threads);
  Team(threads).run(threads, [&](Index thread) { rates[thread] = host::measure_peak_flops(); });
  return std::reduce(rates.begin(), rates.end());
}

}  // namespace lockstep
