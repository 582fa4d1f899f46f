#include "io/weights/model_folder.hpp"

#include <fmt/core.h>

#include <limits>
#include <utility>

#include "io/text/unicode.hpp"
#include "io/tokenizer/file_names.hpp"
#include "io/weights/exported_config.hpp"

namespace lockstep {
namespace {

constexpr std::string_view template_folder = "additional_chat_templates";
/// Stands for the slash after it, since the names of a checkpoint's small files cannot hold one.
constexpr std::string_view folder_mark = ":";

const char* torch_name(DType dtype) {
  if (dtype == DType::fp32) return "float32";
  return dtype == DType::bf16 ? "bfloat16" : "float16";
}

Path make_partial_folder(const Path& folder) {
  Path partial = folder.string() + ".partial";
  if (is_present(partial)) {
    throw InputError(partial.string() + " is in the way; delete it unless an export is running");
  }
  make_folder(partial);
  return partial;
}

std::vector<std::vector<TensorSpec>> cut_into_files(const std::vector<TensorSpec>& tensors,
                                                    DType dtype, Index file_bytes) {
  std::vector<std::vector<TensorSpec>> files;
  Index room = 0;
  for (const TensorSpec& tensor : tensors) {
    const Index bytes = tensor.elements() * size_of(dtype);
    if (bytes > room) {
      files.emplace_back();
      room = file_bytes;
    }
    files.back().push_back(tensor);
    room -= bytes;
  }
  return files;
}

}  // namespace

SmallFiles companion_files(const Path& source, const Json& config, DType dtype,
                           const Path& tokenizer_folder) {
  SmallFiles files;
  const auto copy = [&](const Path& folder, const Path& name) {
    if (is_regular_file(folder / name))
      files[unicode::replaced(name.string(), "/", folder_mark)] = read_bytes(folder / name);
  };
  const auto copy_each = [&](const Path& folder, const Path& below, const char* extension) {
    std::error_code missing;
    for (const auto& entry : std::filesystem::directory_iterator(folder / below, missing)) {
      if (entry.path().extension() == extension) copy(folder, below / entry.path().filename());
    }
  };
  const Path& tokenizer = tokenizer_folder.empty() ? source : tokenizer_folder;
  for (const char* name : vocabulary_files) copy(tokenizer, name);
  for (const char* name : tokenizer_side_files) copy(tokenizer, name);
  copy_each(tokenizer, template_folder, ".jinja");
  for (const Path& folder : {source, tokenizer}) {
    copy(folder, "generation_config.json");
    for (const char* name : processor_files) copy(folder, name);
  }
  // The classes under `auto_map` are in files beside the weights, which import each other.
  if (config.contains("auto_map") || files.contains("cl100k_base.tiktoken"))
    copy_each(source, "", ".py");

  files["config.json"] = portable_config(config).dump();
  declare_dtype(files, dtype);
  return files;
}

void write_small_files(const Path& folder, const SmallFiles& files) {
  for (const auto& [name, contents] : files) {
    const bool is_below = name.starts_with(std::string(template_folder).append(folder_mark));
    const Path folder_for_it = is_below ? folder / template_folder : folder;
    make_folder(folder_for_it);
    write_new_file(folder_for_it / name.substr(is_below ? name.find(folder_mark) + 1 : 0),
                   contents);
  }
}

void declare_dtype(SmallFiles& companions, DType dtype) {
  Json config = parse_object(companions["config.json"]);
  config["dtype"] = config["torch_dtype"] = torch_name(dtype);
  companions["config.json"] = config.dump(2) + "\n";
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  if (!path_.empty()) remove_all(path_, ignored);
}

ModelExport::ModelExport(Path folder, const std::vector<TensorSpec>& tensors, DType dtype,
                         const SmallFiles& companions, Index file_bytes)
    : folder_(std::move(folder)),
      partial_{make_partial_folder(folder_)},
      dtype_(dtype),
      is_adapter_(companions.contains("adapter_config.json")),
      files_(cut_into_files(tensors, dtype,
                            is_adapter_ ? std::numeric_limits<Index>::max() : file_bytes)) {
  write_small_files(partial_.path(), companions);
  if (!is_adapter_) write_index();
}

std::string ModelExport::file_name(std::size_t number) const {
  if (is_adapter_) return "adapter_model.safetensors";
  if (files_.size() == 1) return "model.safetensors";
  return fmt::format("model-{:05}-of-{:05}.safetensors", number + 1, files_.size());
}

void ModelExport::write_index() const {
  Json index;
  Index bytes = 0;
  for (std::size_t number = 0; number < files_.size(); ++number) {
    for (const TensorSpec& tensor : files_[number]) {
      index["weight_map"][tensor.name] = file_name(number);
      bytes += tensor.elements() * size_of(dtype_);
    }
  }
  index["metadata"]["total_size"] = bytes;
  write_new_file(partial_.path() / "model.safetensors.index.json", index.dump(2) + "\n");
}

void ModelExport::append(const TensorSpec& tensor, std::span<const float> values) {
  for (const float value : values) {
    const float narrow =
        dtype_ == DType::fp16 ? from_fp16(to_fp16(value)) : from_bf16(to_bf16(value));
    if (std::isfinite(dtype_ == DType::fp32 ? value : narrow)) continue;
    throw Error(
        fmt::format("{} holds {}, which is not finite in {}", tensor.name, value, name_of(dtype_)),
        ExitCode::diverged);
  }
  if (next_file_ < files_.size() && tensor.name == files_[next_file_].front().name) {
    if (weights_) weights_->finish();
    weights_.emplace(partial_.path() / file_name(next_file_), files_[next_file_], dtype_,
                     is_adapter_);
    ++next_file_;
  }
  weights_.value().append(values);
}

void ModelExport::publish() {
  weights_.value().finish();
  // From here on the folder is complete, and worth keeping under either name.
  rename_durably(partial_.release(), folder_);
}

}  // namespace lockstep
