#include "io/weights/bitsandbytes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "io/text/json.hpp"
#include "io/weights/exported_config.hpp"

namespace lockstep {
namespace {

constexpr std::string_view settings_mark = ".quant_state.bitsandbytes__";

template <class T>
std::vector<T> numbers_in(const Nf4Tensor::Part& part, Index first, Index count) {
  std::vector<T> numbers(count);
  part.file->read_at(part.tensor.offset + first * Index{sizeof(T)},
                     std::as_writable_bytes(std::span(numbers)));
  return numbers;
}

/// A null `dtype` allows any, since bitsandbytes may label its bytes as wider numbers.
void require_contents(const Nf4Tensor::Part& part, const char* what, const char* dtype,
                      Index bytes) {
  const StoredTensor& found = part.tensor;
  if ((dtype == nullptr || found.dtype == dtype) && found.bytes == bytes && found.strides.empty())
    return;
  throw InputError(fmt::format("expected its {} as {} bytes of {}, in order, found {} of {}", what,
                               bytes, dtype == nullptr ? "U8" : dtype, found.bytes, found.dtype));
}

Index positive_setting(const Json& value, const char* name) {
  const Index number = whole_number(value);
  if (number >= 1 && number < Index{1} << 30) return number;
  throw InputError(fmt::format("its {} of {} is impossible", name, number));
}

}  // namespace

std::optional<std::string> Nf4Tensor::described_by(const std::string& name) {
  const std::size_t mark = name.rfind(settings_mark);
  return mark == std::string::npos ? std::nullopt : std::optional(name.substr(0, mark));
}

Nf4Tensor::Nf4Tensor(const std::string& name,
                     const std::function<std::optional<Part>(const std::string&)>& take)
    : name_(name) {
  const std::optional<Part> settings = take(std::string(settings_mark) + "nf4");
  if (!settings)
    throw InputError(
        fmt::format("tensor {}: expected bitsandbytes' NF4, found another of its types", name));
  const auto require = [&](const char* ending) {
    const std::optional<Part> part = take(ending);
    if (!part) throw InputError(fmt::format("tensor {}{} is missing", name, ending));
    return *part;
  };
  reading_json(fmt::format("{}: tensor {}", settings->file->path().string(), name),
               [&] { read_settings(*settings, require); });
}

void Nf4Tensor::read_settings(const Part& settings, const std::function<Part(const char*)>& take) {
  const std::vector<char> text =
      numbers_in<char>(settings, 0, std::min<Index>(settings.tensor.bytes, 4096));
  const Json fields = parse_object(std::string(text.begin(), text.end()));
  dtype_ = type_named_by_torch(fields.at("dtype"));
  for (const Json& extent : fields.at("shape"))
    shape_.push_back(positive_setting(extent, "extent"));
  if (shape_.size() != 2) throw InputError("expected a matrix");
  weights_of_scale_ = positive_setting(fields.at("blocksize"), "blocksize");
  if (weights_of_scale_ % Nf4Block::run != 0) {
    throw InputError(fmt::format("expected a blocksize that is a multiple of {}, found {}",
                                 Nf4Block::run, weights_of_scale_));
  }
  const Index elements = shape_[0] * shape_[1];
  const Index scales = ceil_div(elements, weights_of_scale_);
  require_contents(codes_ = take(""), "codes", nullptr, ceil_div(elements, 2));
  const Part map = take(".quant_map");
  require_contents(map, "quant_map", "F32", 16 * sizeof(float));
  unsigned code = 0;
  for (const float value : numbers_in<float>(map, 0, 16)) {
    if (value != Nf4Block::value_of(code++)) throw InputError("its quant_map is not NF4's");
  }
  scales_ = take(".absmax");
  if (!fields.contains("nested_offset"))
    return require_contents(scales_, "absmax", "F32", 4 * scales);

  offset_ = fields.at("nested_offset");
  scales_of_outer_scale_ = positive_setting(fields.at("nested_blocksize"), "nested_blocksize");
  if (fields.at("nested_dtype") != "float32") throw InputError("expected the nested_dtype float32");
  require_contents(scales_, "absmax", "U8", scales);
  require_contents(scale_values_ = take(".nested_quant_map"), "nested_quant_map", "F32",
                   256 * sizeof(float));
  require_contents(outer_scales_ = take(".nested_absmax"), "nested_absmax", "F32",
                   4 * ceil_div(scales, scales_of_outer_scale_));
}

std::vector<float> Nf4Tensor::read_scales(Index first, Index count) const {
  if (scales_of_outer_scale_ == 0) return numbers_in<float>(scales_, first, count);
  const std::vector<std::uint8_t> codes = numbers_in<std::uint8_t>(scales_, first, count);
  const std::vector<float> values = numbers_in<float>(scale_values_, 0, 256);
  const Index first_outer = first / scales_of_outer_scale_;
  const std::vector<float> outer = numbers_in<float>(
      outer_scales_, first_outer, ceil_div(first + count, scales_of_outer_scale_) - first_outer);
  std::vector<float> scales(count);
  for (Index i = 0; i < count; ++i)
    scales[i] =
        values[codes[i]] * outer[(first + i) / scales_of_outer_scale_ - first_outer] + offset_;
  return scales;
}

void Nf4Tensor::read_blocks(Index first, Index count, Nf4Block* blocks, Index place) const {
  constexpr Index run = Nf4Block::run;
  const std::vector<std::uint8_t> pairs =
      numbers_in<std::uint8_t>(codes_, first / 2, ceil_div(count, 2));
  const Index first_scale = first / weights_of_scale_;
  const std::vector<float> scales =
      read_scales(first_scale, ceil_div(first + count, weights_of_scale_) - first_scale);
  for (Index done = 0; done < count; done += run) {
    Nf4Block& block = blocks[(place + done) / block_size];
    const Index within = (place + done) % block_size;
    std::copy_n(&pairs[done / 2], ceil_div(std::min(run, count - done), 2),
                &block.pairs[within / 2]);
    const float scale = block.scales[within / run] =
        scales[(first + done) / weights_of_scale_ - first_scale];
    if (std::isfinite(rounded_to(dtype_, scale))) continue;
    throw InputError(
        fmt::format("{}: tensor {}: expected finite weights, found the scale {} at element {}",
                    scales_.file->path().string(), name_, scale, first + done));
  }
}

void Nf4Tensor::read(Index first, std::span<float> values, bool turned) const {
  const Index start = turned ? 0 : first - first % Nf4Block::run;
  const Index count = turned ? shape_[0] * shape_[1] : first + std::ssize(values) - start;
  std::vector<Nf4Block> blocks(ceil_div(count, block_size));
  read_blocks(start, count, blocks.data());
  for (Index i = first; float& value : values) {
    value = nf4_weight(blocks.data(),
                       turned ? i % shape_[0] * shape_[1] + i / shape_[0] : i - start, dtype_);
    ++i;
  }
}

Nf4Entries::Nf4Entries(std::string name, const TensorSpec& matrix)
    : name_(std::move(name)), weights_(matrix.elements()) {
  std::vector<Index> shape = matrix.shape;
  if (matrix.role == Role::turned_layer) std::ranges::reverse(shape);
  settings_ = Json{
      {"quant_type", "nf4"},
      {"blocksize", Nf4Block::run},
      {"dtype", torch_name(matrix.nf4.value())},
      {"shape",
       shape}}.dump();
}

std::vector<std::pair<std::string, StoredTensor>> Nf4Entries::described() const {
  const Index pairs = ceil_div(weights_, 2);
  const Index scales = ceil_div(weights_, Nf4Block::run);
  const Index letters = std::ssize(settings_);
  return {{name_, {"U8", {pairs, 1}, 0, pairs}},
          {name_ + ".absmax", {"F32", {scales}, 0, 4 * scales}},
          {name_ + ".quant_map", {"F32", {16}, 0, 16 * sizeof(float)}},
          {fmt::format("{}{}nf4", name_, settings_mark), {"U8", {letters}, 0, letters}}};
}

void Nf4Entries::write(Index first, std::span<const Nf4Block> blocks, const Write& write) const {
  if (first == 0) {
    std::array<float, 16> map{};
    for (unsigned code = 0; code < map.size(); ++code) map[code] = Nf4Block::value_of(code);
    write(name_ + ".quant_map", 0, std::as_bytes(std::span(map)));
    write(fmt::format("{}{}nf4", name_, settings_mark), 0, std::as_bytes(std::span(settings_)));
  }
  std::vector<std::uint8_t> pairs;
  std::vector<float> scales;
  for (const Nf4Block& block : blocks) {
    pairs.insert(pairs.end(), std::begin(block.pairs), std::end(block.pairs));
    scales.insert(scales.end(), std::begin(block.scales), std::end(block.scales));
  }
  const Index count = std::min(std::ssize(blocks) * block_size, weights_ - first);
  write(name_, first / 2, std::as_bytes(std::span(pairs).first(ceil_div(count, 2))));
  write(name_ + ".absmax", 4 * (first / Nf4Block::run),
        std::as_bytes(std::span(scales).first(ceil_div(count, Nf4Block::run))));
}

}  // namespace lockstep
