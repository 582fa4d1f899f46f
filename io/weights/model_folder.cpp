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

Path make_partial_folder(const Path& folder) {
  Path partial = folder.string() + ".partial";
  if (is_present(partial)) {
    throw InputError(partial.string() + " is in the way; delete it unless an export is running");
  }
  make_folder(partial);
  return partial;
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
  // transformers loads the text model alone in the type that its own section names.
  if (field_of(config, "text_config").is_object())
    config["text_config"]["dtype"] = config["text_config"]["torch_dtype"] = torch_name(dtype);
  companions["config.json"] = config.dump(2) + "\n";
}

void declare_quantization(SmallFiles& companions, const Json& settings) {
  if (settings.is_null()) return;
  Json config = parse_object(companions["config.json"]);
  config["quantization_config"] = settings;
  companions["config.json"] = config.dump(2) + "\n";
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  if (!path_.empty()) remove_all(path_, ignored);
}

ModelExport::ModelExport(Path folder, const std::vector<TensorSpec>& tensors, DType dtype,
                         const SmallFiles& companions, Index file_bytes,
                         const SafetensorsReader* source)
    : folder_(std::move(folder)),
      partial_{make_partial_folder(folder_)},
      dtype_(dtype),
      is_adapter_(companions.contains("adapter_config.json")),
      form_(ExportForm::among(companions).form) {
  const ExportForm taken_over = ExportForm::among(companions);
  std::optional<SafetensorsReader> opened;
  if (source == nullptr && !taken_over.carried.empty())
    source = &opened.emplace(taken_over.open_source());
  FileContents stored = stored_tensors(tensors);
  if (!taken_over.carried.empty()) std::ranges::copy(source->carried(), std::back_inserter(stored));
  cut_into_files(stored, is_adapter_ ? std::numeric_limits<Index>::max() : file_bytes);

  SmallFiles written = companions;
  written.erase(ExportForm::file_name);
  write_small_files(partial_.path(), written);
  if (!is_adapter_) write_index();
  if (!taken_over.carried.empty()) copy_carried(*source);
}

std::vector<StoredPart> ModelExport::parts_of(const TensorSpec& tensor) const {
  std::vector<StoredPart> parts = stored_parts(tensor.name, tensor.shape, form_);
  if (!is_adapter_) return parts;
  for (const std::string& name : copies_.at(tensor.name))
    parts.push_back(stored_parts(name, tensor.shape, {}).front());
  return parts;
}

ModelExport::FileContents ModelExport::stored_tensors(const std::vector<TensorSpec>& tensors) {
  std::vector<std::pair<StoredPart, const TensorSpec*>> firsts;
  for (const TensorSpec& tensor : tensors) {
    if (is_adapter_) copies_[tensor.name] = tensor.other_names;
    for (const StoredPart& part : parts_of(tensor)) {
      if (members_[part.name]++ == 0) firsts.emplace_back(part, &tensor);
    }
  }
  FileContents stored;
  for (const auto& [part, tensor] : firsts) {
    if (tensor->nf4) {
      std::ranges::copy(Nf4Entries(part.name, *tensor).described(), std::back_inserter(stored));
      continue;
    }
    const Index members = members_[part.name];
    stored.emplace_back(part.name, StoredTensor{stored_name(dtype_), part.stored_shape(members), 0,
                                                members * part.elements() * size_of(dtype_)});
  }
  return stored;
}

void ModelExport::cut_into_files(const FileContents& tensors, Index file_bytes) {
  Index room = 0;
  for (const auto& tensor : tensors) {
    // Loaders look for a quantised weight's scales and settings in its own file.
    const bool extends_weight = tensor.first.find(".weight.") != std::string::npos;
    if ((tensor.second.bytes > std::max<Index>(room, 0) && !extends_weight) || files_.empty()) {
      files_.emplace_back();
      room = file_bytes;
    }
    files_.back().push_back(tensor);
    file_numbers_[tensor.first] = files_.size() - 1;
    room -= tensor.second.bytes;
  }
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
    for (const auto& [name, tensor] : files_[number]) {
      index["weight_map"][name] = file_name(number);
      bytes += tensor.bytes;
    }
  }
  index["metadata"]["total_size"] = bytes;
  write_new_file(partial_.path() / "model.safetensors.index.json", index.dump(2) + "\n");
}

void ModelExport::write(const std::string& name, Index offset, std::span<const std::byte> bytes) {
  const std::size_t number = file_numbers_.at(name);
  const auto file =
      open_files_.try_emplace(number, partial_.path() / file_name(number), files_[number]).first;
  file->second.write(name, offset, bytes);
  if (!file->second.is_complete()) return;
  file->second.finish();
  open_files_.erase(file);
  ++finished_files_;
}

void ModelExport::write_part(const StoredPart& part, Index first,
                             std::span<const std::byte> bytes) {
  const Index size = size_of(dtype_);
  if (part.stacking != StoredPart::Stacking::interleaved) {
    return write(part.name, (part.member * part.elements() + first) * size, bytes);
  }
  const Index members = members_.at(part.name);
  Gathered& whole = gathered_[part.name];
  whole.bytes.resize(members * part.elements() * size);
  for (Index i = 0; i * size < std::ssize(bytes); ++i) {
    std::ranges::copy(bytes.subspan(i * size, size),
                      &whole.bytes[((first + i) * members + part.member) * size]);
  }
  whole.filled += std::ssize(bytes);
  if (whole.filled < std::ssize(whole.bytes)) return;
  write(part.name, 0, whole.bytes);
  gathered_.erase(part.name);
}

void ModelExport::copy_carried(const SafetensorsReader& source) {
  for (const auto& [name, tensor] : source.carried()) {
    for (Index done = 0; done < tensor.bytes; done += std::ssize(buffer_)) {
      buffer_.resize(std::min(tensor.bytes - done, Index{1} << 22));
      source.read_bytes(name, done, buffer_);
      write(name, done, buffer_);
    }
  }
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
  const Index size = size_of(dtype_);
  const Index count = std::ssize(values);
  buffer_.resize(count * size);
  for (Index i = 0; i < count; ++i) store_number(buffer_.data(), dtype_, i, values[i]);
  for (const StoredPart& part : parts_of(tensor)) {
    const Index begin = std::max(appended_, part.first);
    const Index end = std::min(appended_ + count, part.first + part.elements());
    if (begin >= end) continue;
    write_part(part, begin - part.first,
               std::span(buffer_).subspan((begin - appended_) * size, (end - begin) * size));
  }
  appended_ = (appended_ + count) % tensor.elements();
}

void ModelExport::append(const TensorSpec& tensor, std::span<const Nf4Block> blocks) {
  Nf4Entries(parts_of(tensor).front().name, tensor)
      .write(appended_, blocks, std::bind_front(&ModelExport::write, this));
  appended_ += std::ssize(blocks) * block_size;
  if (appended_ >= tensor.elements()) appended_ = 0;
}

void ModelExport::publish() {
  if (finished_files_ != files_.size())
    throw std::logic_error(partial_.path().string() + " is incomplete");
  // From here on the folder is complete, and worth keeping under either name.
  rename_durably(partial_.release(), folder_);
}

}  // namespace lockstep
