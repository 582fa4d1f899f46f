#include <fmt/core.h>

#include "io/text/json.hpp"
#include "io/weights/cursor.hpp"
#include "io/weights/stored_tensor.hpp"

namespace lockstep {
namespace {

std::vector<Index> whole_numbers(const std::string& tensor, const Json& fields, const char* key) {
  const Json& list = fields.at(key);
  std::vector<Index> numbers;
  for (const Json& number : list) {
    if (!list.is_array() || !number.is_number_unsigned() || number.get<Index>() < 0) {
      throw InputError(fmt::format("tensor {} has impossible {}: {}", tensor, key, excerpt(list)));
    }
    numbers.push_back(number.get<Index>());
  }
  return numbers;
}

}  // namespace

StoredTensors read_safetensors_header(const File& file) {
  FileCursor cursor(file, 0, file.size());
  const std::uint64_t length = cursor.number(8);
  if (length > longest_weights_header) {
    throw InputError(fmt::format(
        "not a safetensors file: expected a header of up to 16 MiB, found {} bytes", length));
  }
  const Json header = parse_object(cursor.bytes(static_cast<Index>(length)));

  StoredTensors tensors;
  std::multimap<Index, std::pair<Index, std::string>> ranges;
  for (const auto& entry : header.items()) {
    const std::string& name = entry.key();
    if (name == "__metadata__") continue;
    const std::vector<Index> range = whole_numbers(name, entry.value(), "data_offsets");
    if (range.size() != 2 || range[1] < range[0]) {
      throw InputError("tensor " + name + " has impossible offsets");
    }
    if (range[1] > cursor.left()) {
      throw InputError(
          fmt::format("the file is cut off: tensor {} needs {} bytes of data, found {}", name,
                      range[1], cursor.left()));
    }
    tensors[name] = {entry.value().at("dtype").get<std::string>(),
                     whole_numbers(name, entry.value(), "shape"), cursor.position() + range[0],
                     range[1] - range[0]};
    if (range[1] > range[0]) ranges.emplace(range[0], std::pair(range[1], name));
  }
  Index covered = 0;
  for (const auto& [begin, rest] : ranges) {
    if (begin < covered) throw InputError("tensor " + rest.second + " overlaps another");
    covered = rest.first;
  }
  return tensors;
}

}  // namespace lockstep
