#include "io/system/host.hpp"

#include <fmt/core.h>
#include <malloc.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <boost/algorithm/string/split.hpp>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>
#include <vector>

namespace lockstep {
namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  return boost::split(parts, text, [=](char each) { return each == separator; });
}

/// A file that cannot be read counts as empty.
std::vector<std::string> lines_of(const Path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return split(text.str(), '\n');
}

bool lists_memory(const std::string& names) {
  return ("," + names + ",").find(",memory,") != std::string::npos;
}

/// The value of a line such as "MemAvailable: 123 kB".
std::optional<Index> kilobyte_field(const Path& path, const std::string& name) {
  for (const std::string& line : lines_of(path)) {
    if (line.starts_with(name + ":")) return std::stoll(line.substr(name.size() + 1)) * 1024;
  }
  return std::nullopt;
}

/// This process's cgroup in the unified hierarchy, or in that of version 1's memory controller.
std::optional<Path> own_cgroup(const Path& root, bool unified) {
  for (const std::string& line : lines_of(root / "proc/self/cgroup")) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() >= 3 && (unified ? fields[1].empty() : lists_memory(fields[1]))) {
      return line.substr(fields[0].size() + fields[1].size() + 2);
    }
  }
  return std::nullopt;
}

std::optional<Index> number_in_file(const Path& path) {
  Index number = 0;
  return std::ifstream(path) >> number ? std::optional(number) : std::nullopt;
}

struct Cgroup {
  Path folder;
  bool unified;

  std::optional<Index> limit() const {
    if (!unified) return number_in_file(folder / "memory.limit_in_bytes");
    const std::optional<Index> hard = number_in_file(folder / "memory.max");
    const std::optional<Index> throttling = number_in_file(folder / "memory.high");
    return hard && throttling ? std::min(hard, throttling) : std::max(hard, throttling);
  }

  /// Less the caches of files, which the kernel gives up as needed. Files on tmpfs are no cache.
  Index used_bytes() const {
    Index bytes =
        number_in_file(folder / (unified ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
    // Version 1 has no figure for the part of the kernel's memory that is a cache, which is most.
    if (!unified) bytes -= number_in_file(folder / "memory.kmem.usage_in_bytes").value_or(0);
    const std::string all = unified ? "" : "total_";
    std::ifstream figures(folder / "memory.stat");
    std::string name;
    for (Index value = 0; figures >> name >> value;) {
      if (name == all + "active_file" || name == all + "inactive_file" ||
          name == "slab_reclaimable") {
        bytes -= value;
      }
    }
    return bytes;
  }
};

/// Those that may limit this process, through one line of mountinfo.
std::vector<Cgroup> enclosing_cgroups(const Path& root, const std::string& mount) {
  const std::vector<std::string> fields = split(mount, ' ');
  if (fields.size() < 10) return {};
  const std::string& type = fields[fields.size() - 3];
  const bool unified = type == "cgroup2";
  if (!unified && !(type == "cgroup" && lists_memory(fields.back()))) return {};
  const std::optional<Path> group = own_cgroup(root, unified);
  if (!group) return {};

  // A container sees only its own part of the hierarchy.
  std::vector<Cgroup> all{{root / Path(fields[4]).relative_path(), unified}};
  for (const Path& name : group->lexically_relative(fields[3])) {
    if (name == "..") break;
    all.push_back({all.back().folder / name, unified});
  }
  return all;
}

}  // namespace

std::optional<MemoryLimit> node_memory_limit(Index held_bytes, const Path& root) {
  std::optional<MemoryLimit> lowest;
  if (const auto available = kilobyte_field(root / "proc/meminfo", "MemAvailable")) {
    lowest = {*available + held_bytes, "the available memory"};
  }
  for (const std::string& mount : lines_of(root / "proc/self/mountinfo")) {
    for (const Cgroup& group : enclosing_cgroups(root, mount)) {
      const std::optional<Index> limit = group.limit();
      if (!limit) continue;
      const Index taken = std::clamp<Index>(group.used_bytes() - held_bytes, 0, *limit);
      if (lowest && lowest->bytes <= *limit - taken) continue;
      const Index mebibytes = taken >> 20;
      lowest = {*limit - taken,
                mebibytes == 0
                    ? "the cgroup's limit"
                    : fmt::format("the cgroup's limit less {} MiB in other use", mebibytes)};
    }
  }
  return lowest;
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

Index peak_resident_bytes() { return kilobyte_field("/proc/self/status", "VmHWM").value_or(0); }

Index private_resident_bytes() {
  return kilobyte_field("/proc/self/status", "RssAnon").value_or(0);
}

void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

FileSystem FileSystem::of_type(std::uint32_t type) {
  struct Known {
    std::uint32_t type;
    Kind kind;
    const char* name;
  };
  using enum Kind;
  constexpr auto known = std::to_array<Known>({{0x01021994, memory, "tmpfs"},
                                               {0x858458f6, memory, "ramfs"},
                                               {0x6969, network, "NFS"},
                                               {0x0bd00bd0, network, "Lustre"},
                                               {0x47504653, network, "GPFS"},
                                               {0x19830326, network, "BeeGFS"},
                                               {0x00c36400, network, "Ceph"},
                                               {0xaad7aaea, network, "PanFS"},
                                               {0x18031977, network, "WekaFS"},
                                               {0x5346414f, network, "AFS"},
                                               {0x01021997, network, "9P"},
                                               {0xff534d42, network, "SMB"},
                                               {0xfe534d42, network, "SMB"},
                                               {0x65735546, network, "FUSE"}});
  for (const Known& each : known) {
    if (each.type == type) return {each.kind, each.name};
  }
  return {};
}

std::optional<FileSystem> FileSystem::of(const Path& folder) {
  const Path parent = (folder / "..").lexically_normal();
  struct statfs status {};
  if (statfs(folder.c_str(), &status) != 0 && statfs(parent.c_str(), &status) != 0) {
    return std::nullopt;
  }
  FileSystem system = of_type(static_cast<std::uint32_t>(status.f_type));
  // Some report no size at all; reserving the space will then tell.
  system.free_bytes = status.f_blocks == 0 ? std::numeric_limits<Index>::max()
                                           : static_cast<Index>(status.f_bavail * status.f_frsize);
  return system;
}

}  // namespace lockstep
