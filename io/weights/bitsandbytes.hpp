#pragma once

#include <functional>
#include <optional>
#include <span>

#include "io/weights/stored_tensor.hpp"
#include "model/core/nf4.hpp"

namespace lockstep {

/// A matrix that bitsandbytes has quantised to NF4. Its scales and settings lie beside it, as
/// tensors whose names extend its own.
class Nf4Tensor {
 public:
  struct Part {
    const File* file = nullptr;
    StoredTensor tensor = {};
  };

  /// The name of the matrix whose settings have this one, if they are such.
  static std::optional<std::string> described_by(const std::string& name);

  /// `take` hands over the tensor with the matrix's name and that ending, if there is one.
  Nf4Tensor(const std::string& name,
            const std::function<std::optional<Part>(const std::string&)>& take);

  const std::vector<Index>& shape() const { return shape_; }
  /// What bitsandbytes decodes it to.
  DType dtype() const { return dtype_; }

  /// Puts the weights from `first` on into `blocks`, from the weight `place` on. Both numbers start
  /// a run. Scales that are quantised themselves become fp32, with the same values.
  void read_blocks(Index first, Index count, Nf4Block* blocks, Index place = 0) const;
  /// With `turned`, the elements are those of its transpose.
  void read(Index first, std::span<float> values, bool turned = false) const;

 private:
  void read_settings(const Part& settings, const std::function<Part(const char*)>& take);
  std::vector<float> read_scales(Index first, Index count) const;

  std::string name_;
  std::vector<Index> shape_;
  DType dtype_ = DType::fp32;
  Index weights_of_scale_ = 0;
  Part codes_;
  Part scales_;
  // These four are for scales that are quantised.
  Part scale_values_;
  Part outer_scales_;
  Index scales_of_outer_scale_ = 0;
  float offset_ = 0;
};

/// The tensors in which bitsandbytes would save an NF4 `matrix`, without double quantisation.
class Nf4Entries {
 public:
  using Write =
      std::function<void(const std::string& name, Index offset, std::span<const std::byte> bytes)>;

  Nf4Entries(std::string name, const TensorSpec& matrix);

  std::vector<std::pair<std::string, StoredTensor>> described() const;
  /// The `blocks` have the weights from `first` on. The settings are written with the first.
  void write(Index first, std::span<const Nf4Block> blocks, const Write& write) const;

 private:
  std::string name_;
  Index weights_;
  std::string settings_;
};

}  // namespace lockstep
