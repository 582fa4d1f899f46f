#pragma once

#include <deque>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/weights/bitsandbytes.hpp"
#include "io/weights/stored_parts.hpp"
#include "io/weights/stored_tensor.hpp"
#include "model/core/tensor_spec.hpp"

namespace lockstep {

/// Its name in a header.
const char* stored_name(DType dtype);

/// The weights in a model folder: `model.safetensors` or the files that its index lists, else
/// `pytorch_model.bin` or the files of its index. Opening reads headers only.
class SafetensorsReader {
 public:
  /// The `stem` of a PEFT adapter's files is "adapter_model".
  explicit SafetensorsReader(const Path& folder, const std::string& stem = "model");

  static bool has_weights(const Path& folder);

  /// Of every tensor in the files, by name.
  std::map<std::string, std::vector<Index>> shapes() const;

  /// From here on it is as if the files lacked the tensors whose names start so.
  void leave_out(std::string_view prefix);

  /// From here on tensors are looked for in whichever of these forms the files have.
  void expect_form(const FileForm& possible);
  const FileForm& form() const { return form_; }
  const Path& folder() const { return folder_; }

  /// Those that the form carries, and some of the bytes of one.
  StoredTensors carried() const;
  void read_bytes(const std::string& name, Index offset, std::span<std::byte> bytes) const;

  /// Refuses tensors that are missing, misshapen, or neither expected nor ignored.
  void check(const std::vector<TensorSpec>& expected,
             const std::vector<std::string>& ignored_patterns) const;
  bool holds(const TensorSpec& tensor) const {
    return sources_of(tensor).front().values != nullptr;
  }

  /// Reads the elements from `first` on, and nothing else. They must be finite and, if the file
  /// holds a tied tensor twice, the same in both.
  void read(const TensorSpec& tensor, Index first, std::span<float> values) const;

  /// If the files have all of it as NF4: the type that it decodes to. `read` decodes it.
  std::optional<DType> nf4_type_of(const TensorSpec& tensor) const;
  /// Such a tensor's blocks as they are, from the weight `first` on.
  void read_nf4(const TensorSpec& tensor, Index first, std::span<Nf4Block> blocks) const;

  /// The narrowest type that holds all these tensors as they are stored.
  DType common_dtype(const std::vector<TensorSpec>& tensors) const;

 private:
  struct Entry : StoredTensor {
    std::size_t file;
    /// If it is quantised. The other fields then describe it as it decodes.
    std::shared_ptr<const Nf4Tensor> nf4 = {};
  };
  using Named = std::pair<const std::string, Entry>;

  /// A part of a tensor, with its entry if there is one. MXFP4 has a second, for the scales.
  struct Source {
    StoredPart part;
    const Named* values = nullptr;
    const Named* scales = nullptr;
    bool is_turned = false;  ///< bitsandbytes has a row for each output, even in GPT-2.
  };

  void add_file(const Path& path);
  void join_nf4_entries();
  std::vector<Source> sources_named(const std::string& name, const TensorSpec& tensor) const;
  /// Under the first of its names that the files have, or else under its own.
  std::vector<Source> sources_of(const TensorSpec& tensor) const;
  void require_present(const Source& source) const;
  void check_entry(const Named& entry, const std::vector<Index>& shape, bool is_packed) const;
  void check_source(const Source& source, Index members) const;
  void read_sources(const std::vector<Source>& sources, Index first, std::span<float> values) const;
  void read_source(const Source& source, Index first, std::span<float> values) const;
  void read_mxfp4(const Source& source, Index first, std::span<float> values) const;
  /// For elements that lie scattered. It stays valid until a few more have been asked for.
  std::span<const std::byte> remembered(const Entry& entry, Index offset, Index bytes) const;

  struct Remembered {
    const Entry* entry;
    Index offset;
    std::vector<std::byte> bytes;
  };

  Path folder_;
  std::vector<File> files_;
  std::map<std::string, Entry> entries_;
  FileForm form_;
  mutable std::deque<Remembered> remembered_;
};

}  // namespace lockstep
