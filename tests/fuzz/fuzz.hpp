#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <string_view>

#include "io/system/file.hpp"
#include "model/core/errors.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size);

namespace lockstep::fuzz {

/// It may return or throw an InputError; all else is a finding.
using Target = void (*)(std::string_view input);

inline std::map<std::string, Target>& targets() {
  static std::map<std::string, Target> all;
  return all;
}

inline bool add_target(const char* name, Target target) {
  return targets().emplace(name, target).second;
}

inline void require(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "Expected that %s\n", property);
  std::abort();
}

/// A folder in memory that lasts as long as the process.
inline const Path& folder() {
  static const struct Folder {
    Path path = "/dev/shm/lockstep-fuzz-" + std::to_string(getpid());
    Folder() { create_directory(path); }
    ~Folder() { remove_all(path); }
  } own;
  return own.path;
}

inline Path write(const std::string& name, std::string_view contents) {
  std::ofstream(folder() / name, std::ios::binary) << contents;
  return folder() / name;
}

template <class Number>
std::string bytes_of(Number value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Removes and returns what precedes `separator`, to make several inputs of one.
inline std::string_view take_until(std::string_view& input, std::string_view separator) {
  const std::string_view part = input.substr(0, input.find(separator));
  input.remove_prefix(std::min(input.size(), part.size() + separator.size()));
  return part;
}

}  // namespace lockstep::fuzz
