#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "io/text/json.hpp"
#include "io/weights/safetensors.hpp"

namespace lockstep {

/// The files that an export holds besides its weights: the source's tokenizer, generation settings
/// and the code that its config names, and its config as transformers 4 and 5 both read it.
SmallFiles companion_files(const Path& source, const Json& config, DType dtype,
                           const Path& tokenizer_folder = {});

void write_small_files(const Path& folder, const SmallFiles& files);
/// Makes their config declare another type.
void declare_dtype(SmallFiles& companions, DType dtype);

/// Deletes a folder with all that is in it, unless it has been released.
class ScratchFolder {
 public:
  explicit ScratchFolder(Path path) : path_(std::move(path)) {}
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const Path& path() const { return path_; }
  Path release() { return std::exchange(path_, {}); }

 private:
  Path path_;
};

/// Writes a Hugging Face folder, which appears under its name only once it is complete.
class ModelExport {
 public:
  static constexpr Index usual_file_bytes = Index{5} << 30;

  /// A file holds whole tensors, and exceeds `file_bytes` only if one of them does. With an
  /// `adapter_config.json` among the companions, all go into the one file that PEFT reads, and
  /// each is stored under its `other_names` too.
  ModelExport(Path folder, const std::vector<TensorSpec>& tensors, DType dtype,
              const SmallFiles& companions, Index file_bytes = usual_file_bytes);

  /// Takes all elements of all tensors, in order, and refuses any that would not be finite.
  void append(const TensorSpec& tensor, std::span<const float> values);
  void publish();

 private:
  std::string file_name(std::size_t number) const;
  void write_index() const;

  Path folder_;
  ScratchFolder partial_;
  DType dtype_;
  bool is_adapter_;
  std::vector<std::vector<TensorSpec>> files_;
  std::size_t next_file_ = 0;
  std::optional<SafetensorsWriter> weights_;
};

}  // namespace lockstep
