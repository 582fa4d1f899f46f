#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "io/json.hpp"
#include "io/safetensors.hpp"

namespace lockstep {

/// `name` if it is a folder, else the model of that name in the local Hugging Face cache.
Path find_model(const std::string& name);

/// The type that a `config.json` declares for its weights; fp32 if it declares none.
DType declared_dtype(const Json& config);

/// The contents, by name, of the files that an export holds besides its weights: the source's
/// tokenizer and generation settings, and its config as transformers 4 and 5 both read it.
std::map<std::string, std::string> companion_files(const Path& source, Json config, DType dtype);

/// Writes a Hugging Face folder, which appears under its name only once it is complete.
class ModelExport {
 public:
  ModelExport(Path folder, const std::vector<TensorSpec>& tensors, DType dtype,
              const std::map<std::string, std::string>& companions);

  /// Takes all elements of all tensors, in order, and refuses any that would not be finite.
  void append(const TensorSpec& tensor, std::span<const float> values);
  void publish() const;

 private:
  Path folder_;
  Path partial_;
  DType dtype_;
  SafetensorsWriter weights_;
};

}  // namespace lockstep
