#include "io/examples/mapped_array.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <bit>
#include <utility>

#include "io/examples/example_source.hpp"
#include "io/examples/mapped_pages.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class Signed>
Index integer_at(const char* bytes, bool is_signed) {
  std::make_unsigned_t<Signed> value = 0;
  std::memcpy(&value, bytes, sizeof value);
  return is_signed ? Index{static_cast<Signed>(value)} : static_cast<Index>(value);
}

}  // namespace

MappedFile::MappedFile(const File& file)
    : watched_(WatchedFile::of(file)), start_(size() == 0 ? nullptr : map_pages(file, watched_)) {}

void MappedFile::expect_random_reads() const {
  if (size() > 0) madvise(const_cast<char*>(start_.get()), size(), MADV_RANDOM);
}

std::vector<std::pair<Index, Index>> sampled_blocks(Index bytes) {
  constexpr Index blocks = 64;
  constexpr Index sample_bytes = 4096;
  if (bytes <= 4 * blocks * sample_bytes) return {{0, bytes}};
  std::vector<std::pair<Index, Index>> all;
  for (Index block = 0; block + 1 < blocks; ++block) {
    all.emplace_back(bytes / blocks / sample_bytes * block * sample_bytes, sample_bytes);
  }
  const Index last = (bytes - sample_bytes) / 8 * 8;
  all.emplace_back(last, bytes - last);
  return all;
}

std::vector<std::string_view> MappedFile::samples() const {
  std::vector<std::string_view> all;
  for (const auto& [first, count] : sampled_blocks(size()))
    all.push_back(bytes().substr(first, count));
  return all;
}

std::uint64_t MappedFile::fingerprint(std::uint64_t seed) const {
  std::uint64_t hash = seed + size();
  for (const std::string_view block : samples()) hash = hash_with(hash, block);
  return hash;
}

std::string IntegerType::name() const {
  return fmt::format("{}int{}", is_signed ? "" : "u", 8 * bytes);
}

MappedArray::MappedArray(const MappedFile& file, Index offset, Index count, IntegerType type)
    : type_(type) {
  if (offset < 0 || count < 0 || offset > file.size() ||
      count > (file.size() - offset) / type.bytes) {
    throw InputError(
        fmt::format("expected {} values of {} from byte {} on, but the file is cut off at byte {}",
                    count, type.name(), offset, file.size()));
  }
  bytes_ = file.bytes().substr(offset, count * type.bytes);
}

Index MappedArray::operator[](Index at) const {
  const char* value = &bytes_[at * type_.bytes];
  if (type_.bytes == 2) return integer_at<std::int16_t>(value, type_.is_signed);
  if (type_.bytes == 4) return integer_at<std::int32_t>(value, type_.is_signed);
  if (type_.bytes == 8) return integer_at<std::int64_t>(value, type_.is_signed);
  return integer_at<std::int8_t>(value, type_.is_signed);
}

std::vector<Token> MappedArray::tokens(Index begin, Index end) const {
  std::vector<Token> all(end - begin);
  for (Index at = begin; at < end; ++at) {
    const Index value = (*this)[at];
    if (!std::in_range<Token>(value)) {
      throw InputError(fmt::format("token id {} at position {} is outside the model's vocabulary",
                                   value, at - begin));
    }
    all[at - begin] = static_cast<Token>(value);
  }
  return all;
}

}  // namespace lockstep
