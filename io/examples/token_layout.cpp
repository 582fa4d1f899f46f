#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "io/examples/token_files.hpp"
#include "io/text/text.hpp"

namespace lockstep {
namespace {

/// What follows a key in the Python dictionary of numpy's header.
std::string_view numpy_entry(std::string_view header, const std::string& key) {
  const std::size_t at = header.find("'" + key + "':");
  if (at == std::string_view::npos) throw InputError("its numpy header has no " + key);
  return trimmed(header.substr(at + key.size() + 3));
}

IntegerType numpy_type(std::string_view header) {
  const std::string_view type = numpy_entry(header, "descr").substr(0, 5);
  const auto is_one_of = [&](std::size_t at, std::string_view symbols) {
    return at < type.size() && symbols.find(type[at]) != std::string_view::npos;
  };
  if (!is_one_of(1, "<|") || !is_one_of(2, "uib") || !is_one_of(3, "1248") || !is_one_of(4, "'")) {
    throw InputError("expected a numpy array of little-endian integers, found " + printable(type));
  }
  return {type[3] - '0', type[2] == 'i'};
}

std::vector<Index> numpy_shape(std::string_view header) {
  std::string_view rest = numpy_entry(header, "shape");
  std::vector<Index> shape;
  while (shape.size() < 3 && (rest.starts_with('(') || rest.starts_with(','))) {
    rest = trimmed(rest.substr(1));
    Index extent = 0;
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), extent);
    if (error != std::errc() || extent < 0) break;
    shape.push_back(extent);
    rest = trimmed({end, rest.end()});
  }
  if (shape.empty() || shape.size() > 2 || !rest.starts_with(')')) {
    throw InputError("expected a numpy array of one or two dimensions");
  }
  return shape;
}

TokenLayout numpy_layout(const MappedFile& file) {
  const int length_bytes = MappedArray(file, 6, 1, {1})[0] == 1 ? 2 : 4;
  const Index length = MappedArray(file, 8, 1, {length_bytes})[0];
  const std::string_view header =
      file.bytes().substr(8 + length_bytes, std::min<Index>(length, 4096));
  const std::vector<Index> shape = numpy_shape(header);
  TokenLayout layout{"numpy", 8 + length_bytes + length, shape[0], numpy_type(header)};
  layout.is_boolean = numpy_entry(header, "descr").substr(2, 1) == "b";
  if (shape.size() == 1) return layout;
  if (!numpy_entry(header, "fortran_order").starts_with("False")) {
    throw InputError("expected a numpy array in C order, found Fortran order");
  }
  layout.row_length = shape[1];
  if (__builtin_mul_overflow(shape[0], shape[1], &layout.count)) layout.count = -1;
  return layout;
}

std::optional<TokenLayout> llmc_layout(const MappedFile& file) {
  constexpr Index header_bytes = 1024;
  if (file.size() < 12) return std::nullopt;
  const MappedArray header(file, 0, 3, {4, true});
  if (header[0] == 20240522) {
    throw InputError("expected tokens, found llm.c's multiple-choice evaluation records");
  }
  if (header[0] != 20240520 && header[0] != 20240801) return std::nullopt;
  const bool is_wide = header[0] == 20240801;
  if (const Index version = is_wide ? 7 : 1; header[1] != version) {
    throw InputError(fmt::format("expected llm.c's version {}, found {}", version, header[1]));
  }
  return TokenLayout{"llm.c", header_bytes, header[2], {is_wide ? 4 : 2}};
}

/// A range check cannot tell: uint32 read as uint16 is valid, with every second id 0 or 1.
std::optional<int> apparent_width(const MappedFile& file, Index vocabulary) {
  const Index beyond = std::max<Index>(vocabulary, Index{1} << 17);
  Index wide = 0;
  Index all = 0;
  for (const std::string_view block : file.samples()) {
    const MappedArray pairs(block, {4});
    for (Index at = 0; at < pairs.size(); ++at) {
      all += pairs[at] == 0 ? 0 : 1;
      wide += pairs[at] > 0 && pairs[at] < beyond ? 1 : 0;
    }
  }
  if (all == 0) return std::nullopt;
  return 10 * wide >= 9 * all ? 4 : 2;
}

}  // namespace

std::optional<TokenLayout> TokenLayout::from_header(const MappedFile& file) {
  const auto layout =
      file.bytes().starts_with("\x93NUMPY") ? numpy_layout(file) : llmc_layout(file);
  if (!layout) return std::nullopt;
  const Index bytes = file.size() - layout->offset;
  if (bytes < 0 || bytes % layout->type.bytes != 0 || bytes / layout->type.bytes != layout->count) {
    throw InputError(fmt::format(
        "its {} header promises {} tokens of {} after byte {}, but the file has {} bytes",
        layout->format, layout->count, layout->type.name(), layout->offset, file.size()));
  }
  return layout;
}

TokenLayout TokenLayout::of_bare(const MappedFile& file, Index vocabulary, int token_bytes) {
  const std::optional<int> apparent = apparent_width(file, vocabulary);
  if (token_bytes == 2 && apparent == 4) {
    throw InputError("--token-dtype is uint16, but every second id would be 0 or 1, as in uint32");
  }
  const IntegerType type{token_bytes > 0 ? token_bytes
                                         : apparent.value_or(vocabulary > 1 << 16 ? 4 : 2)};
  if (file.size() % type.bytes != 0) {
    throw InputError(
        fmt::format("its {} bytes are not a whole number of {} tokens", file.size(), type.name()));
  }
  return {"bare", 0, file.size() / type.bytes, type};
}

}  // namespace lockstep
