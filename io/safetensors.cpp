#include "io/safetensors.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <bit>
#include <optional>
#include <set>

#include "io/json.hpp"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr Index length_bytes = sizeof(std::uint64_t);
constexpr std::uint64_t longest_header = 100'000'000;  // The format's own limit.

const char* stored_name(DType dtype) {
  if (dtype == DType::fp32) return "F32";
  return dtype == DType::bf16 ? "BF16" : "F16";
}

std::optional<DType> stored_type_named(const std::string& name) {
  for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
    if (name == stored_name(dtype)) return dtype;
  }
  return std::nullopt;
}

std::string read_header(const File& file) {
  std::uint64_t length = 0;
  file.read_at(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > longest_header) {
    const bool is_pointer = std::memcmp(&length, "version ", sizeof length) == 0;
    throw InputError(fmt::format("{} is {}", file.path().string(),
                                 is_pointer
                                     ? "a Git LFS pointer; fetch the weights with git lfs pull"
                                     : "not a safetensors file"));
  }
  std::string header(length, ' ');
  file.read_at(length_bytes, std::as_writable_bytes(std::span(header)));
  return header;
}

std::set<Path> weight_files(const Path& folder) {
  if (exists(folder / "model.safetensors")) return {folder / "model.safetensors"};
  const Path index_path = folder / "model.safetensors.index.json";
  if (!exists(index_path)) {
    throw InputError(fmt::format(
        "{} has neither model.safetensors nor model.safetensors.index.json; convert other formats "
        "with transformers, or start from --init random",
        folder.string()));
  }
  const Json index = read_json_object(index_path);
  std::set<Path> paths;
  reading_json(index_path, [&] {
    for (const Json& name : index.at("weight_map")) paths.insert(folder / name.get<std::string>());
  });
  return paths;
}

}  // namespace

SafetensorsReader::SafetensorsReader(const Path& folder) : folder_(folder) {
  for (const Path& path : weight_files(folder)) add_file(path);
}

void SafetensorsReader::add_file(const Path& path) {
  const File& file = files_.emplace_back(File::open(path));
  const std::string header = read_header(file);
  const Index data_start = length_bytes + std::ssize(header);
  const Index data_bytes = file.size() - data_start;
  reading_json(path, [&] {
    const Json tensors = parse_object(header);
    std::map<std::pair<Index, Index>, std::string> ranges;
    for (const auto& [name, fields] : tensors.items()) {
      if (name == "__metadata__") continue;
      const auto [begin, end] = fields.at("data_offsets").get<std::pair<Index, Index>>();
      if (begin < 0 || end < begin) throw InputError("tensor " + name + " has impossible offsets");
      if (end > data_bytes) {
        throw InputError(
            fmt::format("the file is cut off: tensor {} needs {} bytes of data, found {}", name,
                        end, data_bytes));
      }
      const Entry entry{files_.size() - 1, fields.at("dtype").get<std::string>(),
                        fields.at("shape").get<std::vector<Index>>(), data_start + begin,
                        end - begin};
      if (!entries_.emplace(name, entry).second) {
        throw InputError("tensor " + name + " is in another file of the model too");
      }
      if (end > begin && !ranges.emplace(std::pair(begin, end), name).second) {
        throw InputError("tensor " + name + " overlaps another");
      }
    }
    Index covered = 0;
    for (const auto& [range, name] : ranges) {
      if (range.first < covered) throw InputError("tensor " + name + " overlaps another");
      covered = range.second;
    }
  });
}

const SafetensorsReader::Entry* SafetensorsReader::find_entry(const TensorSpec& tensor) const {
  auto found = entries_.find(tensor.name);
  for (const std::string& name : tensor.other_names) {
    if (found == entries_.end()) found = entries_.find(name);
  }
  if (found == entries_.end() && !tensor.tied_name.empty()) found = entries_.find(tensor.tied_name);
  return found == entries_.end() ? nullptr : &found->second;
}

const SafetensorsReader::Entry& SafetensorsReader::entry_of(const TensorSpec& tensor) const {
  if (const Entry* entry = find_entry(tensor)) return *entry;
  throw InputError(fmt::format("{}: tensor {} of shape [{}] is missing", folder_.string(),
                               tensor.name, fmt::join(tensor.shape, ", ")));
}

void SafetensorsReader::check_entry(const std::string& name, const Entry& entry,
                                    const TensorSpec& tensor) const {
  const auto refuse = [&](const std::string& problem) {
    return InputError(
        fmt::format("{}: tensor {}: {}", files_[entry.file].path().string(), name, problem));
  };
  if (entry.shape != tensor.shape) {
    throw refuse(fmt::format("expected the shape [{}] from config.json, found [{}]",
                             fmt::join(tensor.shape, ", "), fmt::join(entry.shape, ", ")));
  }
  const std::optional<DType> dtype = stored_type_named(entry.dtype);
  if (!dtype) throw refuse("expected the type F32, BF16 or F16, found " + entry.dtype);
  const Index bytes = tensor.elements() * size_of(*dtype);
  if (entry.bytes != bytes)
    throw refuse(fmt::format("expected {} bytes, found {}", bytes, entry.bytes));
}

void SafetensorsReader::check(const std::vector<TensorSpec>& expected,
                              const std::vector<std::string>& ignored_patterns) const {
  std::map<std::string, const TensorSpec*> by_name;
  for (const TensorSpec& tensor : expected) {
    if (tensor.may_be_new && !holds(tensor)) continue;
    const Entry& entry = entry_of(tensor);
    by_name[tensor.name] = &tensor;
    for (const std::string& name : tensor.other_names) {
      // A second copy under another name would go unread, so it stays unexpected.
      if (entries_.contains(name) && &entries_.at(name) == &entry) by_name[name] = &tensor;
    }
    if (!tensor.tied_name.empty()) by_name[tensor.tied_name] = &tensor;
  }
  for (const auto& stored : entries_) {
    const std::string& name = stored.first;
    if (const auto found = by_name.find(name); found != by_name.end()) {
      check_entry(name, stored.second, *found->second);
    } else if (std::ranges::none_of(ignored_patterns, [&](const std::string& pattern) {
                 return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
               })) {
      throw InputError(
          fmt::format("{}: tensor {} is not part of the model that config.json describes",
                      files_[stored.second.file].path().string(), name));
    }
  }
}

void SafetensorsReader::read_entry(const Entry& entry, Index first, std::span<float> values) const {
  const DType dtype = stored_type_named(entry.dtype).value();
  const Index offset = entry.offset + first * size_of(dtype);
  if (dtype == DType::fp32)
    return files_[entry.file].read_at(offset, std::as_writable_bytes(values));
  std::vector<std::uint16_t> narrow(values.size());
  files_[entry.file].read_at(offset, std::as_writable_bytes(std::span(narrow)));
  for (Index i = 0; i < std::ssize(values); ++i) values[i] = load_number(narrow.data(), dtype, i);
}

void SafetensorsReader::read(const TensorSpec& tensor, Index first, std::span<float> values) const {
  const Entry& entry = entry_of(tensor);
  const std::string file = files_[entry.file].path().string();
  read_entry(entry, first, values);
  const auto broken = std::ranges::find_if(values, [](float x) { return !std::isfinite(x); });
  if (broken != values.end()) {
    throw InputError(fmt::format("{}: tensor {}: expected finite weights, found {} at element {}",
                                 file, tensor.name, *broken, first + (broken - values.begin())));
  }
  const auto twin = entries_.find(tensor.tied_name);
  if (twin == entries_.end() || &twin->second == &entry) return;
  std::vector<float> twin_values(values.size());
  read_entry(twin->second, first, twin_values);
  if (!std::ranges::equal(values, twin_values)) {
    throw InputError(fmt::format(
        "{}: config.json ties {} to {}, but their values differ; set tie_word_embeddings to false",
        file, tensor.tied_name, tensor.name));
  }
}

DType SafetensorsReader::common_dtype(const std::vector<TensorSpec>& tensors) const {
  const std::string& first = entry_of(tensors.front()).dtype;
  const bool uniform = std::ranges::all_of(tensors, [&](const TensorSpec& tensor) {
    return !holds(tensor) || entry_of(tensor).dtype == first;
  });
  return uniform ? stored_type_named(first).value() : DType::fp32;
}

SafetensorsWriter::SafetensorsWriter(const Path& path, const std::vector<TensorSpec>& tensors,
                                     DType dtype)
    : file_(File::create(path)), dtype_(dtype) {
  Json entries = {{"__metadata__", {{"format", "pt"}}}};
  for (const TensorSpec& tensor : tensors) {
    const Index begin = elements_left_ * size_of(dtype);
    elements_left_ += tensor.elements();
    entries[tensor.name] = {{"dtype", stored_name(dtype)},
                            {"shape", tensor.shape},
                            {"data_offsets", {begin, elements_left_ * size_of(dtype)}}};
  }
  std::string header = entries.dump();
  header.resize(round_up(std::ssize(header), length_bytes), ' ');
  const std::uint64_t length = header.size();
  file_.append(std::as_bytes(std::span(&length, 1)));
  file_.append(header);
}

void SafetensorsWriter::append(std::span<const float> values) {
  buffer_.resize(values.size() * size_of(dtype_));
  for (Index i = 0; i < std::ssize(values); ++i) store_number(buffer_.data(), dtype_, i, values[i]);
  file_.append(buffer_);
  elements_left_ -= std::ssize(values);
}

void SafetensorsWriter::finish() const {
  if (elements_left_ != 0) throw std::logic_error(file_.path().string() + " is incomplete");
  file_.sync();
}

}  // namespace lockstep
