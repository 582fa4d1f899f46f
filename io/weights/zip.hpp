#pragma once

#include <map>
#include <optional>
#include <string>

#include "io/system/file.hpp"

namespace lockstep {

struct ByteRange {
  Index begin;
  Index size;
};

/// The directory of a ZIP or ZIP64 archive, whose uncompressed members can be read in place.
class ZipDirectory {
 public:
  explicit ZipDirectory(const File& file);

  /// Names are taken without their first folder, which `torch.save` names after the file.
  std::optional<ByteRange> find(const std::string& name) const;

 private:
  struct Member {
    Index header;
    Index size;
    bool is_compressed;
  };

  const File& file_;
  std::map<std::string, Member> members_;
};

}  // namespace lockstep
