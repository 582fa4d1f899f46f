#include "io/data/short_names.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "io/text/text.hpp"

namespace lockstep {
namespace {

/// A pattern such as `*.jsonl` says little without its folder.
std::string end_of_path(const Path& path, std::ptrdiff_t depth) {
  std::vector<Path> parts(path.begin(), path.end());
  std::erase(parts, Path());
  if (path.filename().string().starts_with('*')) ++depth;
  Path end;
  for (auto part = parts.end() - std::min(depth, std::ssize(parts)); part != parts.end(); ++part) {
    end /= *part;
  }
  return end;
}

/// Readers of the logs limit the length of a name.
std::string printable_end(const std::string& name) {
  constexpr std::size_t longest = 200;
  if (name.size() <= longest) return printable(name);
  std::size_t first = name.size() - longest;
  while (first < name.size() && (name[first] & 0xc0) == 0x80) ++first;
  return "..." + printable(name.substr(first));
}

}  // namespace

std::vector<std::string> short_names(const std::vector<Path>& paths) {
  std::vector<Path> normal(paths.size());
  std::ranges::transform(paths, normal.begin(), &Path::lexically_normal);
  const auto count_names = [&](std::ptrdiff_t depth) {
    std::set<std::string> ends;
    for (const Path& path : normal) ends.insert(end_of_path(path, depth));
    return ends.size();
  };
  const std::size_t different = count_names(INT32_MAX);
  std::ptrdiff_t depth = 1;
  while (count_names(depth) < different) ++depth;

  std::vector<std::string> names;
  names.reserve(paths.size());
  std::set<std::string> taken;
  for (const Path& path : normal) {
    const std::string plain = printable_end(end_of_path(path, depth));
    std::string name = plain;
    for (int copy = 2; !taken.insert(name).second; ++copy) {
      name = fmt::format("{} ({})", plain, copy);
    }
    names.push_back(std::move(name));
  }
  return names;
}

}  // namespace lockstep
