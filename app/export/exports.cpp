#include "app/export/exports.hpp"

#include <algorithm>

#include "app/adapter/adapter_config.hpp"
#include "app/terminal/console.hpp"
#include "io/text/text.hpp"

namespace lockstep {
namespace {

/// PEFT wants a table that it keeps tied under the head's name too. It would silently skip all that
/// has the names of a model with towers, where it loads the text model alone.
std::vector<TensorSpec> under_adapter_names(std::vector<TensorSpec> tensors,
                                            const SmallFiles& companions) {
  const bool keeps_tied =
      field_of(parse_object(companions.at(adapter_config_name)), "ensure_weight_tying") == true;
  const bool loads_text_alone =
      file_form_of(parse_object(companions.at("config.json"))).loads_text_alone;
  // On a quantised base, transformers converts a tensor's type only if it need not rename it.
  const bool is_quantized =
      parse_object(companions.at("config.json")).contains("quantization_config");
  const auto add_copy = [&](TensorSpec& tensor, const std::string& stored) {
    std::optional<std::string> name = name_in_transformers(stored);
    if (!name) return;
    if (is_quantized && !is_token_rows(tensor)) name->erase(0, adapter_name("").size());
    tensor.other_names.push_back(*name);
  };
  for (TensorSpec& tensor : tensors) {
    const bool is_tied =
        keeps_tied && !has_adapter_name(tensor) && is_embedding_module(module_of(tensor.name));
    tensor = as_in_adapter(tensor);
    tensor.other_names.clear();
    add_copy(tensor, tensor.name);
    const std::string alone = in_text_model(tensor.name);
    if (loads_text_alone && alone != tensor.name) tensor.other_names.push_back(alone);
    if (!is_tied) continue;
    const std::string head = adapter_name("lm_head.weight");
    tensor.other_names.push_back(head);
    add_copy(tensor, head);
  }
  return tensors;
}

/// transformers takes a folder with a `config.json` for a whole model.
SmallFiles for_an_adapter(SmallFiles companions) {
  companions[base_config_name] = companions.at("config.json");
  companions.erase("config.json");
  return companions;
}

}  // namespace

Export::Export(const Path& folder, const std::vector<TensorSpec>& tensors, DType dtype,
               const SmallFiles& companions, Index file_bytes, const SafetensorsReader* source)
    : is_adapter_(companions.contains(adapter_config_name)),
      dtype_(dtype),
      files_(folder, is_adapter_ ? under_adapter_names(tensors, companions) : tensors, dtype,
             is_adapter_ ? for_an_adapter(companions) : companions, file_bytes, source),
      survival_(dtype) {}

void Export::compare_with(const Inputs& start) {
  if (!is_too_narrow(dtype_, start.trained_dtype())) return;
  start_ = &start;
  for (const TensorSpec& tensor : start.model.tensors) {
    compared_[tensor.name] = compared_[as_in_adapter(tensor).name] = {&tensor, 0};
  }
}

void Export::append(const TensorSpec& tensor, std::span<const float> values) {
  files_.append(is_adapter_ ? as_in_adapter(tensor) : tensor, values);
  if (start_ != nullptr) measure(tensor, values);
}

// A source that can no longer be read must not cost the export.
void Export::measure(const TensorSpec& tensor, std::span<const float> values) {
  const auto found = compared_.find(tensor.name);
  if (found == compared_.end()) return;
  auto& [source, first] = found->second;
  std::vector<float> before(values.size());
  try {
    if (source->shape != tensor.shape) throw InputError(tensor.name + " has another shape there");
    start_->initial_weights(*source, first, before);
  } catch (const InputError& error) {
    say(std::string("warning: it takes the source to tell how much of the update survives: ") +
        error.what());
    start_ = nullptr;
    return;
  }
  first += std::ssize(values);
  survival_.add(before, values);
}

void Export::publish() {
  files_.publish();
  if (start_ != nullptr) say(survival_.describe());
}

void Export::copy(CheckpointReader& checkpoint, const std::function<void()>& now_and_then) {
  copy_scanned(std::bind_front(&CheckpointReader::scan, &checkpoint, master_state), now_and_then);
}

void Export::copy(CheckpointMean& mean) {
  copy_scanned(std::bind_front(&CheckpointMean::scan, &mean), [] {});
}

void Export::copy_scanned(const std::function<void(const CheckpointReader::Visit&)>& scan,
                          const std::function<void()>& now_and_then) {
  // A value that the export refuses may come from damage, which is then the better explanation.
  std::exception_ptr refusal;
  scan([&](const TensorSpec& tensor, std::span<const float> values) {
    now_and_then();
    try {
      if (!refusal) append(tensor, values);
    } catch (const Error& error) {
      if (error.code() != ExitCode::diverged) throw;
      refusal = std::current_exception();
    }
  });
  if (refusal) std::rethrow_exception(refusal);
}

}  // namespace lockstep
