#include "io/model_folder.hpp"

#include <fmt/core.h>

#include <cstdlib>

namespace lockstep {
namespace {

Path hub_cache() {
  for (const auto& [variable, below] : {std::pair{"HF_HUB_CACHE", ""},
                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                        {"HF_HOME", "hub"},
                                        {"XDG_CACHE_HOME", "huggingface/hub"},
                                        {"HOME", ".cache/huggingface/hub"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return Path(value) / below;
  }
  return ".cache/huggingface/hub";
}

const char* torch_name(DType dtype) {
  if (dtype == DType::fp32) return "float32";
  return dtype == DType::bf16 ? "bfloat16" : "float16";
}

// transformers 4 ignores `rope_parameters`, and would silently fall back to its default base.
void repeat_rope_in_older_form(Json& config) {
  const bool has_older = !config.value("rope_scaling", Json()).empty();
  Json rope = config.value(has_older ? "rope_scaling" : "rope_parameters", Json());
  if (!rope.is_object()) return;
  if (rope.contains("rope_theta")) config["rope_theta"] = rope["rope_theta"];
  rope.erase("rope_theta");
  if (rope.value("rope_type", rope.value("type", Json("default"))) != "default") {
    config["rope_scaling"] = rope;
  }
}

Path make_partial_folder(const Path& folder) {
  Path partial = folder.string() + ".partial";
  std::error_code error;
  create_directory(partial, error);
  if (error) throw Error(fmt::format("cannot create {}: {}", partial.string(), error.message()));
  return partial;
}

}  // namespace

Path find_model(const std::string& name) {
  std::error_code unreadable;
  if (is_directory(Path(name), unreadable)) return name;
  std::string entry = "models--";
  for (const char character : name) entry += character == '/' ? "--" : std::string(1, character);
  const Path cached = hub_cache() / entry;
  if (exists(cached / "refs/main", unreadable)) {
    const std::string revision = read_bytes(cached / "refs/main");
    return cached / "snapshots" / revision.substr(0, revision.find_first_of(" \r\n"));
  }
  throw InputError(fmt::format(
      "--model: '{}' is neither a folder nor a model in the Hugging Face cache at {}; Lockstep "
      "downloads nothing, so fetch it first",
      name, hub_cache().string()));
}

DType declared_dtype(const Json& config) {
  const Json declared = config.value("dtype", config.value("torch_dtype", Json()));
  for (const DType dtype : {DType::bf16, DType::fp16}) {
    if (declared == torch_name(dtype)) return dtype;
  }
  return DType::fp32;
}

std::map<std::string, std::string> companion_files(const Path& source, Json config, DType dtype) {
  std::map<std::string, std::string> files;
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "tokenizer.model",
                           "special_tokens_map.json", "added_tokens.json", "vocab.json",
                           "merges.txt", "chat_template.jinja", "generation_config.json"}) {
    if (exists(source / name)) files[name] = read_bytes(source / name);
  }
  config["dtype"] = config["torch_dtype"] = torch_name(dtype);
  repeat_rope_in_older_form(config);
  files["config.json"] = config.dump(2) + "\n";
  return files;
}

ModelExport::ModelExport(Path folder, const std::vector<TensorSpec>& tensors, DType dtype,
                         const std::map<std::string, std::string>& companions)
    : folder_(std::move(folder)),
      partial_(make_partial_folder(folder_)),
      dtype_(dtype),
      weights_(partial_ / "model.safetensors", tensors, dtype) {
  for (const auto& [name, contents] : companions) write_new_file(partial_ / name, contents);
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
  weights_.append(values);
}

void ModelExport::publish() const {
  weights_.finish();
  std::error_code error;
  rename(partial_, folder_, error);
  if (error) {
    throw Error(fmt::format("cannot rename {}, which is complete, to {}: {}", partial_.string(),
                            folder_.string(), error.message()));
  }
}

}  // namespace lockstep
