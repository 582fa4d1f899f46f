#include "model/model.hpp"

#include "model/llama.hpp"

namespace lockstep {
namespace {

DeviceBatch carve_batch(Carver& memory, BatchSize size, Index head_size) {
  return {.size = size,
          .tokens = memory.array<Token>(size.tokens),
          .row_starts = memory.array<std::int32_t>(size.rows + 1),
          .target_positions = memory.array<std::int32_t>(size.tokens),
          .target_tokens = memory.array<Token>(size.tokens),
          .rotary_frequencies = memory.matrix(DType::fp32, size.rows, head_size / 2),
          .rotary_table = memory.matrix(DType::fp32, size.tokens, head_size)};
}

}  // namespace

GroupId Model::add_group() {
  groups.emplace_back();
  return static_cast<GroupId>(groups.size()) - 1;
}

TensorId Model::add_tensor(TensorSpec tensor) {
  const auto id = static_cast<TensorId>(tensors.size());
  tensors.push_back(std::move(tensor));
  groups.back().push_back(id);
  return id;
}

const Unit& Model::unit(int number) const {
  if (number < std::ssize(layers)) return *layers[number];
  return *head;
}

Index Model::parameter_count() const {
  Index count = 0;
  for (const TensorSpec& tensor : tensors) count += tensor.elements();
  return count;
}

Index Model::staging_bytes(BatchSize size) const {
  Carver counter;
  carve_batch(counter, size, rotary.head_size());
  return counter.used();
}

DeviceBatch Model::stage(const Compute& compute, const MicroBatch& batch, Carver memory) const {
  DeviceBatch staged = carve_batch(memory, batch.size(), rotary.head_size());
  staged.targets = batch.targets();
  upload(compute.space, batch.tokens, staged.tokens);
  upload(compute.space, batch.row_starts, staged.row_starts);
  upload(compute.space, batch.target_positions, staged.target_positions);
  upload(compute.space, batch.target_tokens, staged.target_tokens);

  std::vector<float> frequencies;
  for (Index row = 0; row < staged.size.rows; ++row) {
    const auto of_row = rotary.frequencies(batch.row_starts[row + 1] - batch.row_starts[row]);
    frequencies.insert(frequencies.end(), of_row.begin(), of_row.end());
  }
  upload(compute.space, frequencies, staged.rotary_frequencies.floats());
  compute.kernels.rotary_table(compute.space, staged.rotary_frequencies, staged.row_starts,
                               rotary.amplitude(), staged.rotary_table);
  return staged;
}

Model build_model(const nlohmann::json& config) {
  const Config fields(config);
  if (fields.text("model_type") != "llama") {
    fields.reject("model_type", "a supported architecture (llama)");
  }
  if (fields.has("auto_map")) fields.reject("auto_map", "no custom model code");
  if (fields.has("quantization_config")) fields.reject("quantization_config", "no quantisation");
  return build_llama(fields);
}

}  // namespace lockstep
