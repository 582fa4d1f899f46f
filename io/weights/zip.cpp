#include "io/weights/zip.hpp"

#include <fmt/core.h>
#include <zip.h>

#include <cstdio>
#include <memory>

#include "io/weights/cursor.hpp"
#include "model/core/errors.hpp"

namespace lockstep {

ByteRanges zip_members(const File& file) {
  constexpr Index most_members = 250'000;
  std::FILE* stream = std::fopen(file.path().c_str(), "rbe");
  zip_source_t* source = zip_source_filep_create(stream, 0, -1, nullptr);  // It closes the stream.
  const std::unique_ptr<zip_t, decltype(&zip_discard)> zip(
      zip_open_from_source(source, ZIP_RDONLY, nullptr), zip_discard);
  if (!zip) {
    zip_source_free(source);
    throw InputError("the file is cut off or damaged: it does not end in a ZIP directory");
  }
  const Index count = zip_get_num_entries(zip.get(), 0);
  if (count > most_members) {
    throw InputError(fmt::format("the archive has over {} members", most_members));
  }
  ByteRanges members;
  for (Index index = 0; index < count; ++index) {
    zip_stat_t entry{};
    if (zip_stat_index(zip.get(), index, ZIP_FL_ENC_RAW, &entry) != 0) {
      throw InputError("the ZIP directory is damaged");
    }
    std::string name = entry.name;
    name.erase(0, name.find('/') + 1);
    if (entry.comp_method != ZIP_CM_STORE) {
      throw InputError(name +
                       " is compressed, which torch.save never does; save the weights again");
    }
    // libzip has no call for a member's offset, but reading its first byte leaves the stream there.
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(
        zip_fopen_index(zip.get(), index, 0), zip_fclose);
    char first = 0;
    const Index taken = member ? zip_fread(member.get(), &first, 1) : -1;
    if (taken < 0) throw InputError(name + " is cut off or damaged");
    const ByteRange range{ftello(stream) - taken, static_cast<Index>(entry.size)};
    FileCursor(file, range.begin, file.size()).skip(range.size);  // It must end inside the file.
    members[name] = range;
  }
  return members;
}

}  // namespace lockstep
