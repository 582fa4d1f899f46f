#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "io/text/json.hpp"
#include "io/weights/export_form.hpp"
#include "io/weights/safetensors.hpp"
#include "io/weights/safetensors_writer.hpp"

namespace lockstep {

/// The files that an export holds besides its weights: the source's tokenizer, generation settings
/// and the code that its config names, and its config as transformers 4 and 5 both read it.
SmallFiles companion_files(const Path& source, const Json& config, DType dtype,
                           const Path& tokenizer_folder = {});

void write_small_files(const Path& folder, const SmallFiles& files);
/// Makes their config declare another type.
void declare_dtype(SmallFiles& companions, DType dtype);

/// Makes it say how the model, or the base of an adapter, is quantised, unless the `settings` are
/// null.
void declare_quantization(SmallFiles& companions, const Json& settings);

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
  /// each is stored under its `other_names` too. The companions may have an `ExportForm`, whose
  /// source is opened anew unless it is given. NF4 tensors are stored as bitsandbytes does.
  ModelExport(Path folder, const std::vector<TensorSpec>& tensors, DType dtype,
              const SmallFiles& companions, Index file_bytes = usual_file_bytes,
              const SafetensorsReader* source = nullptr);

  /// Takes all elements of all tensors, in order, and refuses any that would not be finite.
  void append(const TensorSpec& tensor, std::span<const float> values);
  void append(const TensorSpec& tensor, std::span<const Nf4Block> blocks);
  void publish();
  /// Where the folder is until then.
  const Path& partial_folder() const { return partial_.path(); }

 private:
  using FileContents = std::vector<std::pair<std::string, StoredTensor>>;

  std::vector<StoredPart> parts_of(const TensorSpec& tensor) const;
  FileContents stored_tensors(const std::vector<TensorSpec>& tensors);
  void cut_into_files(const FileContents& tensors, Index file_bytes);
  std::string file_name(std::size_t number) const;
  void write_index() const;
  void write(const std::string& name, Index offset, std::span<const std::byte> bytes);
  void write_part(const StoredPart& part, Index first, std::span<const std::byte> bytes);
  void copy_carried(const SafetensorsReader& source);

  Path folder_;
  ScratchFolder partial_;
  DType dtype_;
  bool is_adapter_;
  FileForm form_;
  std::map<std::string, std::vector<std::string>> copies_;  ///< The other names of each tensor.
  std::map<std::string, Index> members_;                    ///< By stored name.
  std::vector<FileContents> files_;
  std::map<std::string, std::size_t> file_numbers_;
  std::map<std::size_t, SafetensorsWriter> open_files_;
  std::size_t finished_files_ = 0;
  /// Tensors whose members are interleaved wait here until they are whole.
  struct Gathered {
    std::vector<std::byte> bytes;
    Index filled = 0;
  };
  std::map<std::string, Gathered> gathered_;
  Index appended_ = 0;  ///< Of the current tensor.
  std::vector<std::byte> buffer_;
};

}  // namespace lockstep
