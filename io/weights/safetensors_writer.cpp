#include "io/weights/safetensors_writer.hpp"

#include <algorithm>
#include <stdexcept>

#include "io/text/json.hpp"
#include "io/weights/stored_parts.hpp"

namespace lockstep {

SafetensorsWriter::SafetensorsWriter(const Path& path,
                                     std::vector<std::pair<std::string, StoredTensor>> tensors)
    : file_(File::create(path)) {
  // Wide types come first, since PyTorch needs each tensor to start on a multiple of its own.
  std::ranges::stable_sort(tensors, std::greater(), [](const auto& tensor) {
    return tensor.second.bytes / std::max<Index>(StoredPart{"", tensor.second.shape}.elements(), 1);
  });
  Json entries = {{"__metadata__", {{"format", "pt"}}}};
  for (const auto& [name, tensor] : tensors) {
    const Index begin = offsets_[name] = missing_bytes_;
    missing_bytes_ += tensor.bytes;
    entries[name] = {{"dtype", tensor.dtype},
                     {"shape", tensor.shape},
                     {"data_offsets", {begin, missing_bytes_}}};
  }
  std::string header = entries.dump();
  header.resize(round_up(std::ssize(header), sizeof(std::uint64_t)), ' ');
  const std::uint64_t length = header.size();
  file_.append(std::as_bytes(std::span(&length, 1)));
  file_.append(header);
  header_bytes_ = file_.size();
}

void SafetensorsWriter::write(const std::string& name, Index offset,
                              std::span<const std::byte> bytes) {
  file_.write_at(header_bytes_ + offsets_.at(name) + offset, bytes);
  missing_bytes_ -= std::ssize(bytes);
}

void SafetensorsWriter::finish() const {
  if (!is_complete()) throw std::logic_error(file_.path().string() + " is incomplete");
  file_.sync();
}

}  // namespace lockstep
