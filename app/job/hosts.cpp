#include "app/job/hosts.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <set>

#include "io/system/host.hpp"
#include "io/text/text.hpp"

namespace lockstep {

Hosts::Hosts(const Communicator& world) : by_rank_(world.gather(printable(host_name()))) {}

std::string Hosts::describe(const std::vector<int>& ranks) const {
  constexpr std::size_t most = 8;
  std::map<std::string, std::vector<int>> by_host;
  for (std::size_t i = 0; i < std::min(ranks.size(), most); ++i) {
    by_host[by_rank_.at(ranks[i])].push_back(ranks[i]);
  }
  std::vector<std::string> parts;
  parts.reserve(by_host.size() + 1);
  for (const auto& [host, own] : by_host) {
    parts.push_back(
        fmt::format("rank{} {} on {}", own.size() == 1 ? "" : "s", fmt::join(own, ", "), host));
  }
  if (ranks.size() > most) parts.push_back(fmt::format("{} more", ranks.size() - most));
  return fmt::to_string(fmt::join(parts, " and "));
}

std::vector<std::string> Hosts::names() const {
  const std::set<std::string> distinct(by_rank_.begin(), by_rank_.end());
  return {distinct.begin(), distinct.end()};
}

}  // namespace lockstep
