#include "app/export/checkpoint_mean.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "app/adapter/adapter_config.hpp"

namespace lockstep {
namespace {

constexpr Index averaged_at_once = 1024 * block_size;

/// The first has a row for each unit of rank, and the second a column.
bool is_first_factor(const TensorSpec& tensor) {
  return tensor.name.find(".lora_A.weight") != std::string::npos;
}
bool is_second_factor(const TensorSpec& tensor) {
  return tensor.name.find(".lora_B.weight") != std::string::npos;
}

}  // namespace

CheckpointMean::CheckpointMean(const std::vector<Path>& checkpoints) {
  // Sums are rounded, so their order must follow from the checkpoints themselves.
  std::vector<std::tuple<Index, std::uint64_t, Path>> order;
  for (const Path& folder : checkpoints) {
    const Manifest manifest = Manifest::read(folder);
    order.emplace_back(manifest.progress.step, manifest.digest(), folder);
  }
  std::ranges::sort(order);
  for (const auto& [step, digest, folder] : order) {
    readers_.emplace_back(folder).open_all_shards();
    if (count() > 1) require_common_mean(readers_[count() - 2], readers_.back());
  }
  tensors_ = last().manifest().tensors;
  small_files_ = readers_.back().small_files();
  if (count() > 1 && small_files_.contains(adapter_config_name)) widen_adapter();
}

std::vector<Path> CheckpointMean::folders() const {
  std::vector<Path> all(readers_.size());
  std::ranges::transform(readers_, all.begin(), &CheckpointReader::folder);
  return all;
}

void CheckpointMean::widen_adapter() {
  Json config = parse_object(small_files_.at(adapter_config_name));
  const Index rank = count() * whole_number(config.at("r"));
  if (rank > most_lora_rank) {
    throw InputError(fmt::format("the mean of these adapters has the rank {}; the limit is {}",
                                 rank, most_lora_rank));
  }
  config["r"] = rank;
  if (config.contains("rank_pattern")) {
    for (Json& own_rank : config["rank_pattern"]) own_rank = count() * whole_number(own_rank);
  }
  small_files_[adapter_config_name] = config.dump(2) + "\n";
  for (TensorSpec& tensor : tensors_) {
    if (is_first_factor(tensor)) tensor.shape.front() *= count();
    if (is_second_factor(tensor)) tensor.shape.back() *= count();
  }
}

void CheckpointMean::scan(const CheckpointReader::Visit& visit) {
  for (CheckpointReader& reader : readers_) std::ranges::fill(reader.sums(), 0);
  if (count() == 1) return readers_.front().scan(master_state, visit);
  digest_ = 0;
  for (Index number = 0; number < std::ssize(tensors_); ++number) {
    Index first = 0;
    const auto hash_and_visit = [&](const TensorSpec& tensor, std::span<const float> values) {
      digest_ += checksum_of({std::string(master_state)}, tensor, first, std::as_bytes(values));
      first += std::ssize(values);
      visit(tensor, values);
    };
    const TensorSpec& tensor = tensors_[number];
    if (is_first_factor(tensor) || is_second_factor(tensor)) {
      hash_and_visit(tensor, joined_factor(number));
    } else {
      visit_mean(number, hash_and_visit);
    }
  }
  for (const CheckpointReader& reader : readers_) reader.verify(master_state);
}

void CheckpointMean::visit_mean(Index tensor, const CheckpointReader::Visit& visit) {
  const Index elements = tensors_[tensor].elements();
  std::vector<double> sums;
  std::vector<float> mean;
  for (Index first = 0; first < elements; first += averaged_at_once) {
    // Unlike 0, this leaves every number as it is.
    sums.assign(std::min(averaged_at_once, elements - first), -0.0);
    for (CheckpointReader& reader : readers_) {
      std::ranges::transform(sums, read(reader, tensor, first, std::ssize(sums)), sums.begin(),
                             std::plus<>());
    }
    mean.resize(sums.size());
    const auto divisor = static_cast<double>(count());
    std::ranges::transform(sums, mean.begin(),
                           [=](double sum) { return static_cast<float>(sum / divisor); });
    visit(tensors_[tensor], mean);
  }
}

std::vector<float> CheckpointMean::joined_factor(Index tensor) {
  const TensorSpec& own = last().manifest().tensors[tensor];
  const Index stretch = is_first_factor(own) ? own.elements() : own.columns();
  std::vector<float> joined(count() * own.elements());
  for (Index member = 0; member < count(); ++member) {
    const std::span<const float> values = read(readers_[member], tensor, 0, own.elements());
    for (Index first = 0; first < own.elements(); first += stretch)
      std::ranges::copy(values.subspan(first, stretch),
                        &joined[first * count() + member * stretch]);
  }
  return joined;
}

std::span<const float> CheckpointMean::read(CheckpointReader& reader, Index tensor, Index first,
                                            Index count) {
  buffer_.resize(std::max(std::ssize(buffer_), ceil_div(count, block_size)));
  const std::span values(reinterpret_cast<float*>(buffer_.data()), count);
  reader.read(master_state, tensor, first, std::as_writable_bytes(values));
  return values;
}

}  // namespace lockstep
