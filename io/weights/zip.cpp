#include "io/weights/zip.hpp"

#include <algorithm>

#include "io/weights/cursor.hpp"
#include "io/weights/stored_tensor.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

/// Numbers beyond an Index turn negative, which every cursor refuses.
Index zip_field(FileCursor& cursor, int width) { return static_cast<Index>(cursor.number(width)); }

void expect_signature(FileCursor& cursor, std::string_view signature) {
  if (cursor.bytes(4) != signature) throw InputError("the ZIP directory is damaged");
}

ByteRange locate_directory(const File& file) {
  constexpr Index record_bytes = 22;
  constexpr Index locator_bytes = 20;
  const Index size = file.size();
  const Index tail = std::max<Index>(0, size - record_bytes - 0xffff);  // A comment may follow.
  const std::size_t found = FileCursor(file, tail, size).bytes(size - tail).rfind("PK\5\6");
  if (found == std::string_view::npos || tail + static_cast<Index>(found) + record_bytes > size) {
    throw InputError("the file is cut off: the ZIP directory at its end is missing");
  }
  const Index record = tail + static_cast<Index>(found);
  FileCursor locator(file, std::max<Index>(0, record - locator_bytes), size);
  const bool is_zip64 = locator.bytes(4) == "PK\6\7";
  locator.skip(4);
  FileCursor fields(file, is_zip64 ? zip_field(locator, 8) : record, size);
  expect_signature(fields, is_zip64 ? "PK\6\6" : "PK\5\6");
  fields.skip(is_zip64 ? 36 : 8);
  const Index bytes = zip_field(fields, is_zip64 ? 8 : 4);
  return {zip_field(fields, is_zip64 ? 8 : 4), bytes};
}

}  // namespace

ZipDirectory::ZipDirectory(const File& file) : file_(file) {
  const ByteRange directory = locate_directory(file);
  if (directory.size > longest_weights_header) throw InputError("the ZIP directory is over 16 MiB");
  FileCursor cursor(file, directory.begin, file.size());
  while (cursor.position() - directory.begin < directory.size) {
    expect_signature(cursor, "PK\1\2");
    cursor.skip(6);
    Member member{0, 0, zip_field(cursor, 2) != 0};
    cursor.skip(8);
    Index packed_size = zip_field(cursor, 4);
    member.size = zip_field(cursor, 4);
    const Index name_bytes = zip_field(cursor, 2);
    const Index extra_bytes = zip_field(cursor, 2);
    const Index comment_bytes = zip_field(cursor, 2);
    cursor.skip(8);
    member.header = zip_field(cursor, 4);
    const std::string name(cursor.bytes(name_bytes));

    const Index extras_end = cursor.position() + extra_bytes;
    while (cursor.position() + 4 <= extras_end) {
      const bool has_wide_numbers = zip_field(cursor, 2) == 1;
      const Index bytes = zip_field(cursor, 2);
      const Index next = cursor.position() + bytes;
      for (Index* field : {&member.size, &packed_size, &member.header}) {
        if (has_wide_numbers && *field == 0xffffffff) *field = zip_field(cursor, 8);
      }
      cursor.skip(next - cursor.position());
    }
    cursor.skip(extras_end + comment_bytes - cursor.position());
    members_[name.substr(name.find('/') + 1)] = member;
  }
}

std::optional<ByteRange> ZipDirectory::find(const std::string& name) const {
  const auto found = members_.find(name);
  if (found == members_.end()) return std::nullopt;
  const Member& member = found->second;
  if (member.is_compressed) {
    throw InputError(name + " is compressed, which torch.save never does; save the weights again");
  }
  constexpr Index header_bytes = 30;
  FileCursor rest(file_, member.header, file_.size());
  rest.skip(header_bytes);
  FileCursor header(file_, member.header, rest.position());
  expect_signature(header, "PK\3\4");
  header.skip(22);
  const Index name_bytes = zip_field(header, 2);
  rest.skip(name_bytes + zip_field(header, 2));
  const Index begin = rest.position();
  rest.skip(member.size);
  return ByteRange{begin, member.size};
}

}  // namespace lockstep
