#include "io/weights/safetensors.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <bit>
#include <optional>
#include <set>

#include "io/text/json.hpp"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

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

std::set<Path> weight_files(const Path& folder, const std::string& stem) {
  const std::string pickled = (stem == "model" ? "pytorch_model" : stem) + ".bin";
  for (const std::string& name : {stem + ".safetensors", pickled}) {
    if (is_present(folder / name)) return {folder / name};
    const Path index_path = folder / (name + ".index.json");
    if (!is_present(index_path)) continue;
    const Json index = read_json_object(index_path);
    std::set<Path> paths;
    reading_json(index_path, [&] {
      for (const Json& file : index.at("weight_map"))
        paths.insert(folder / file.get<std::string>());
    });
    return paths;
  }
  throw InputError(fmt::format(
      "{} has neither {}.safetensors nor {}, nor an index of either{}", folder.string(), stem,
      pickled,
      stem == "model" ? "; convert other formats with transformers, or start from --init random"
                      : ""));
}

void read_in_order(const File& file, DType dtype, Index offset, std::span<float> values) {
  if (dtype == DType::fp32) return file.read_at(offset, std::as_writable_bytes(values));
  std::vector<std::uint16_t> narrow(values.size());
  file.read_at(offset, std::as_writable_bytes(std::span(narrow)));
  for (Index i = 0; i < std::ssize(values); ++i) values[i] = load_number(narrow.data(), dtype, i);
}

/// Reads part of a tensor that lies transposed or with gaps, in runs of neighbouring elements.
void read_strided(const File& file, DType dtype, const StoredTensor& tensor, Index first,
                  std::span<float> values) {
  constexpr Index widest_gap = 64;
  std::vector<std::pair<Index, Index>> places;  // In the file, and in `values`.
  for (Index i = 0; i < std::ssize(values); ++i) {
    Index place = 0;
    Index rest = first + i;
    for (std::size_t axis = tensor.shape.size(); axis-- > 0; rest /= tensor.shape[axis]) {
      place += rest % tensor.shape[axis] * tensor.strides[axis];
    }
    places.emplace_back(place, i);
  }
  std::ranges::sort(places);
  std::vector<float> run;
  for (std::size_t begin = 0, end = 0; begin < places.size(); begin = end) {
    ++end;
    while (end < places.size() && places[end].first - places[end - 1].first <= widest_gap) ++end;
    const Index start = places[begin].first;
    run.resize(places[end - 1].first + 1 - start);
    read_in_order(file, dtype, tensor.offset + start * size_of(dtype), run);
    for (std::size_t at = begin; at < end; ++at)
      values[places[at].second] = run[places[at].first - start];
  }
}

}  // namespace

SafetensorsReader::SafetensorsReader(const Path& folder, const std::string& stem)
    : folder_(folder) {
  for (const Path& path : weight_files(folder, stem)) add_file(path);
}

void SafetensorsReader::add_file(const Path& path) {
  const File& file = files_.emplace_back(File::open(path));
  reading_json(path, [&] {
    std::string start(std::min<Index>(file.size(), 12), ' ');
    file.read_at(0, std::as_writable_bytes(std::span(start)));
    if (start == "version http") {
      throw InputError("this is a Git LFS pointer; fetch the weights with git lfs pull");
    }
    const bool is_pickled = path.extension() != ".safetensors";
    for (const auto& [name, tensor] :
         is_pickled ? read_torch_header(file) : read_safetensors_header(file)) {
      if (!entries_.emplace(name, Entry{tensor, files_.size() - 1}).second) {
        throw InputError("tensor " + name + " is in another file of the model too");
      }
    }
  });
}

std::map<std::string, std::vector<Index>> SafetensorsReader::shapes() const {
  std::map<std::string, std::vector<Index>> shapes;
  for (const auto& [name, entry] : entries_) shapes[name] = entry.shape;
  return shapes;
}

void SafetensorsReader::leave_out(std::string_view prefix) {
  std::erase_if(entries_, [&](const auto& entry) { return entry.first.starts_with(prefix); });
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
  const File& file = files_[entry.file];
  if (entry.strides.empty()) {
    return read_in_order(file, dtype, entry.offset + first * size_of(dtype), values);
  }
  constexpr Index block = Index{1} << 20;
  for (Index done = 0; done < std::ssize(values); done += block) {
    read_strided(file, dtype, entry, first + done,
                 values.subspan(done, std::min(block, std::ssize(values) - done)));
  }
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
  if (tensor.tied_name.empty()) return;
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
                                     DType dtype, bool stores_other_names)
    : file_(File::create(path)), dtype_(dtype) {
  Json entries = {{"__metadata__", {{"format", "pt"}}}};
  const auto describe = [&](const std::string& name, const TensorSpec& tensor, Index begin) {
    const Index end = begin + tensor.elements() * size_of(dtype);
    entries[name] = {
        {"dtype", stored_name(dtype)}, {"shape", tensor.shape}, {"data_offsets", {begin, end}}};
    return end;
  };
  for (const TensorSpec& tensor : tensors) bytes_ += tensor.elements() * size_of(dtype);
  Index begin = 0;
  Index copies_end = bytes_;
  for (const TensorSpec& tensor : tensors) {
    const Index end = describe(tensor.name, tensor, begin);
    for (std::size_t i = 0; stores_other_names && i < tensor.other_names.size(); ++i) {
      copies_.push_back({begin, end, copies_end});
      copies_end = describe(tensor.other_names[i], tensor, copies_end);
    }
    begin = end;
  }

  std::string header = entries.dump();
  header.resize(round_up(std::ssize(header), sizeof(std::uint64_t)), ' ');
  const std::uint64_t length = header.size();
  file_.append(std::as_bytes(std::span(&length, 1)));
  file_.append(header);
  header_bytes_ = file_.size();
}

void SafetensorsWriter::append(std::span<const float> values) {
  buffer_.resize(values.size() * size_of(dtype_));
  for (Index i = 0; i < std::ssize(values); ++i) store_number(buffer_.data(), dtype_, i, values[i]);
  file_.append(buffer_);
  for (const Copy& copy : copies_) {
    if (written_ < copy.begin || written_ >= copy.end) continue;
    file_.write_at(header_bytes_ + copy.place + written_ - copy.begin, buffer_);
  }
  written_ += std::ssize(buffer_);
}

void SafetensorsWriter::finish() const {
  if (written_ != bytes_) throw std::logic_error(file_.path().string() + " is incomplete");
  file_.sync();
}

}  // namespace lockstep
