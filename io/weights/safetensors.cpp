#include "io/weights/safetensors.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <optional>
#include <set>

#include "io/text/json.hpp"
#include "io/weights/mxfp4.hpp"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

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

const char* stored_name(DType dtype) {
  if (dtype == DType::fp32) return "F32";
  return dtype == DType::bf16 ? "BF16" : "F16";
}

SafetensorsReader::SafetensorsReader(const Path& folder, const std::string& stem)
    : folder_(folder) {
  for (const Path& path : weight_files(folder, stem)) add_file(path);
  join_nf4_entries();
}

bool SafetensorsReader::has_weights(const Path& folder) {
  return std::ranges::any_of(
      std::array{"model.safetensors", "pytorch_model.bin"}, [&](const std::string& name) {
        return is_present(folder / name) || is_present(folder / (name + ".index.json"));
      });
}

void SafetensorsReader::join_nf4_entries() {
  std::set<std::string> names;
  for (const Named& entry : entries_) {
    if (const auto name = Nf4Tensor::described_by(entry.first)) names.insert(*name);
  }
  for (const std::string& name : names) {
    std::size_t file = 0;
    const auto take = [&](const std::string& ending) -> std::optional<Nf4Tensor::Part> {
      const auto taken = entries_.extract(name + ending);
      if (taken.empty()) return std::nullopt;
      if (ending.empty()) file = taken.mapped().file;
      return Nf4Tensor::Part{&files_[taken.mapped().file], taken.mapped()};
    };
    const auto nf4 = std::make_shared<const Nf4Tensor>(name, take);
    const Index bytes = nf4->shape()[0] * nf4->shape()[1] * size_of(nf4->dtype());
    entries_.emplace(name, Entry{{stored_name(nf4->dtype()), nf4->shape(), 0, bytes}, file, nf4});
  }
}

std::optional<DType> SafetensorsReader::nf4_type_of(const TensorSpec& tensor) const {
  std::optional<DType> dtype;
  for (const Source& source : sources_of(tensor)) {
    const Nf4Tensor* nf4 = source.values == nullptr ? nullptr : source.values->second.nf4.get();
    if (nf4 == nullptr || source.part.first % Nf4Block::run != 0 ||
        dtype.value_or(nf4->dtype()) != nf4->dtype())
      return std::nullopt;
    dtype = nf4->dtype();
  }
  return dtype;
}

void SafetensorsReader::read_nf4(const TensorSpec& tensor, Index first,
                                 std::span<Nf4Block> blocks) const {
  std::ranges::fill(blocks, Nf4Block{});
  for (const Source& source : sources_of(tensor)) {
    const StoredPart& part = source.part;
    const Index begin = std::max(first, part.first);
    const Index end =
        std::min(first + std::ssize(blocks) * block_size, part.first + part.elements());
    if (begin < end)
      source.values->second.nf4->read_blocks(begin - part.first, end - begin, blocks.data(),
                                             begin - first);
  }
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

void SafetensorsReader::expect_form(const FileForm& possible) {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const Named& entry : entries_) names.push_back(entry.first);
  form_ = form_in_use(possible, names);
}

StoredTensors SafetensorsReader::carried() const {
  StoredTensors all;
  for (const auto& [name, entry] : entries_) {
    if (!matches_any(form_.carried, name)) continue;
    if (!entry.strides.empty()) {
      throw InputError(fmt::format(
          "{}: tensor {} lies out of order, so it cannot be copied; save the model as safetensors",
          files_[entry.file].path().string(), name));
    }
    all[name] = entry;
  }
  return all;
}

void SafetensorsReader::read_bytes(const std::string& name, Index offset,
                                   std::span<std::byte> bytes) const {
  const Entry& entry = entries_.at(name);
  if (!entry.nf4) return files_[entry.file].read_at(entry.offset + offset, bytes);
  const DType dtype = entry.nf4->dtype();
  std::vector<float> values(bytes.size() / size_of(dtype));
  entry.nf4->read(offset / size_of(dtype), values);
  for (Index i = 0; i < std::ssize(values); ++i) store_number(bytes.data(), dtype, i, values[i]);
}

std::vector<SafetensorsReader::Source> SafetensorsReader::sources_named(
    const std::string& name, const TensorSpec& tensor) const {
  const auto find = [&](const std::string& stored) {
    const auto found = entries_.find(stored);
    return found == entries_.end() ? nullptr : &*found;
  };
  std::vector<Source> sources;
  for (const StoredPart& part : stored_parts(name, tensor.shape, form_)) {
    Source& source = sources.emplace_back(Source{part, find(part.name)});
    source.is_turned =
        source.values != nullptr && source.values->second.nf4 && tensor.role == Role::turned_layer;
    if (source.values != nullptr || part.stacking != StoredPart::Stacking::new_axis ||
        part.shape.size() != 2)
      continue;
    source.scales = find(part.name + "_scales");
    if (source.scales != nullptr) source.values = find(part.name + "_blocks");
  }
  return sources;
}

std::vector<SafetensorsReader::Source> SafetensorsReader::sources_of(
    const TensorSpec& tensor) const {
  std::vector<Source> own = sources_named(tensor.name, tensor);
  if (own.front().values != nullptr) return own;
  std::vector<std::string> names = tensor.other_names;
  if (!tensor.tied_name.empty()) names.push_back(tensor.tied_name);
  for (const std::string& name : names) {
    std::vector<Source> sources = sources_named(name, tensor);
    if (sources.front().values != nullptr) return sources;
  }
  return own;
}

void SafetensorsReader::require_present(const Source& source) const {
  if (source.values != nullptr) return;
  const bool is_whole = source.part.stacking == StoredPart::Stacking::none;
  throw InputError(fmt::format("{}: tensor {} {} [{}] is missing", folder_.string(),
                               source.part.name, is_whole ? "of shape" : "for experts of shape",
                               fmt::join(source.part.shape, ", ")));
}

void SafetensorsReader::check_entry(const Named& entry, const std::vector<Index>& shape,
                                    bool is_packed) const {
  const Entry& found = entry.second;
  const auto refuse = [&](const std::string& problem) {
    return InputError(
        fmt::format("{}: tensor {}: {}", files_[found.file].path().string(), entry.first, problem));
  };
  if (found.shape != shape) {
    throw refuse(fmt::format("expected the shape [{}] from config.json, found [{}]",
                             fmt::join(shape, ", "), fmt::join(found.shape, ", ")));
  }
  const std::optional<DType> dtype = stored_type_named(found.dtype);
  if (is_packed && (found.dtype != "U8" || !found.strides.empty()))
    throw refuse("expected the type U8, in order, found " + found.dtype);
  if (!is_packed && !dtype)
    throw refuse("expected the type F32, BF16 or F16, found " + found.dtype);
  const Index bytes = StoredPart{"", shape}.elements() * (is_packed ? 1 : size_of(dtype.value()));
  if (found.bytes != bytes)
    throw refuse(fmt::format("expected {} bytes, found {}", bytes, found.bytes));
}

// MXFP4 has a row for each output, where the tensor has one for each input.
void SafetensorsReader::check_source(const Source& source, Index members) const {
  if (source.is_turned)
    return check_entry(*source.values, {source.part.shape.back(), source.part.shape.front()},
                       false);
  if (source.scales == nullptr)
    return check_entry(*source.values, source.part.stored_shape(members), false);
  const Index inputs = source.part.shape.front();
  if (inputs % Mxfp4Rows::block != 0) {
    throw InputError(
        fmt::format("{}: tensor {}: MXFP4 needs a multiple of {} inputs, and config.json has {}",
                    folder_.string(), source.values->first, Mxfp4Rows::block, inputs));
  }
  std::vector<Index> shape{members, source.part.shape.back(), inputs / Mxfp4Rows::block};
  check_entry(*source.scales, shape, true);
  shape.push_back(Mxfp4Rows::block / 2);
  check_entry(*source.values, shape, true);
}

void SafetensorsReader::check(const std::vector<TensorSpec>& expected,
                              const std::vector<std::string>& ignored_patterns) const {
  // By stored name. A second copy under another name would go unread, so it stays unexpected.
  std::map<std::string, std::pair<Source, Index>> wanted;
  const auto want = [&](const Source& source) {
    for (const Named* entry : {source.values, source.scales}) {
      if (entry == nullptr) continue;
      Index& members = wanted.try_emplace(entry->first, source, 0).first->second.second;
      members = std::max(members, source.part.member + 1);
    }
  };
  for (const TensorSpec& tensor : expected) {
    if (tensor.may_be_new && !holds(tensor)) continue;
    for (const Source& source : sources_of(tensor)) {
      require_present(source);
      want(source);
    }
    if (!tensor.tied_name.empty()) want(sources_named(tensor.tied_name, tensor).front());
  }
  for (const auto& [name, entry] : entries_) {
    if (const auto found = wanted.find(name); found != wanted.end()) {
      check_source(found->second.first, found->second.second);
    } else if (!matches_any(ignored_patterns, name) && !matches_any(form_.carried, name)) {
      throw InputError(
          fmt::format("{}: tensor {} is not part of the model that config.json describes",
                      files_[entry.file].path().string(), name));
    }
  }
  carried();
}

std::span<const std::byte> SafetensorsReader::remembered(const Entry& entry, Index offset,
                                                         Index bytes) const {
  for (const Remembered& earlier : remembered_) {
    if (earlier.entry == &entry && earlier.offset == offset && std::ssize(earlier.bytes) == bytes)
      return earlier.bytes;
  }
  if (remembered_.size() == 4) remembered_.pop_front();
  std::vector<std::byte> read(bytes);
  files_[entry.file].read_at(entry.offset + offset, read);
  return remembered_.emplace_back(Remembered{&entry, offset, std::move(read)}).bytes;
}

void SafetensorsReader::read_mxfp4(const Source& source, Index first,
                                   std::span<float> values) const {
  const Index inputs = source.part.shape.front();
  const Index outputs = source.part.shape.back();
  const Index end = first + std::ssize(values);
  // A few elements of one input need only their own rows.
  const bool is_one_input = first / outputs == (end - 1) / outputs;
  const Index first_row = is_one_input ? first % outputs : 0;
  const Index rows = is_one_input ? end - first : outputs;
  const auto rows_of = [&](const Named* entry, Index per_byte) {
    const Index row_bytes = inputs / per_byte;
    return remembered(entry->second, (source.part.member * outputs + first_row) * row_bytes,
                      rows * row_bytes);
  };
  const Mxfp4Rows stored{rows_of(source.values, 2), rows_of(source.scales, Mxfp4Rows::block),
                         inputs};
  for (Index row = 0; row < rows; ++row) {
    const Index output = first_row + row;
    for (Index input = ceil_div(first - output, outputs); input * outputs + output < end; ++input) {
      values[input * outputs + output - first] = stored.at(row, input);
    }
  }
}

void SafetensorsReader::read_source(const Source& source, Index first,
                                    std::span<float> values) const {
  require_present(source);
  if (source.scales != nullptr) return read_mxfp4(source, first, values);
  const Entry& entry = source.values->second;
  if (entry.nf4) return entry.nf4->read(first, values, source.is_turned);
  const StoredPart& part = source.part;
  const DType dtype = stored_type_named(entry.dtype).value();
  const File& file = files_[entry.file];
  if (part.stacking == StoredPart::Stacking::interleaved) {
    if (!entry.strides.empty())
      throw InputError(
          fmt::format("{}: tensor {} lies out of order", file.path().string(), part.name));
    const Index members = entry.shape.back() / part.shape.back();
    const std::byte* all = remembered(entry, 0, entry.bytes).data();
    for (Index i = 0; i < std::ssize(values); ++i)
      values[i] = load_number(all, dtype, (first + i) * members + part.member);
    return;
  }
  first += part.member * part.elements();
  if (entry.strides.empty())
    return read_in_order(file, dtype, entry.offset + first * size_of(dtype), values);
  constexpr Index block = Index{1} << 20;
  for (Index done = 0; done < std::ssize(values); done += block) {
    read_strided(file, dtype, entry, first + done,
                 values.subspan(done, std::min(block, std::ssize(values) - done)));
  }
}

void SafetensorsReader::read_sources(const std::vector<Source>& sources, Index first,
                                     std::span<float> values) const {
  for (const Source& source : sources) {
    const Index begin = std::max(first, source.part.first);
    const Index end =
        std::min(first + std::ssize(values), source.part.first + source.part.elements());
    if (begin >= end) continue;
    const std::span<float> own = values.subspan(begin - first, end - begin);
    read_source(source, begin - source.part.first, own);
    const auto broken = std::ranges::find_if(own, [](float x) { return !std::isfinite(x); });
    if (broken == own.end()) continue;
    throw InputError(fmt::format("{}: tensor {}: expected finite weights, found {} at element {}",
                                 files_[source.values->second.file].path().string(),
                                 source.values->first, *broken,
                                 source.part.member * source.part.elements() + begin -
                                     source.part.first + (broken - own.begin())));
  }
}

void SafetensorsReader::read(const TensorSpec& tensor, Index first, std::span<float> values) const {
  const std::vector<Source> sources = sources_of(tensor);
  read_sources(sources, first, values);
  if (tensor.tied_name.empty()) return;
  const Source twin = sources_named(tensor.tied_name, tensor).front();
  if (twin.values == nullptr || twin.values == sources.front().values) return;
  std::vector<float> twin_values(values.size());
  read_source(twin, first, twin_values);
  if (!std::ranges::equal(values, twin_values)) {
    throw InputError(fmt::format(
        "{}: config.json ties {} to {}, but their values differ; set tie_word_embeddings to false",
        files_[sources.front().values->second.file].path().string(), tensor.tied_name,
        tensor.name));
  }
}

DType SafetensorsReader::common_dtype(const std::vector<TensorSpec>& tensors) const {
  require_present(sources_of(tensors.front()).front());
  std::set<std::string> types;
  for (const TensorSpec& tensor : tensors) {
    for (const Source& source : sources_of(tensor)) {
      if (source.values != nullptr)
        types.insert(source.scales != nullptr ? "BF16" : source.values->second.dtype);
    }
  }
  return types.size() == 1 ? stored_type_named(*types.begin()).value() : DType::fp32;
}

}  // namespace lockstep
