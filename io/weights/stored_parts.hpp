#pragma once

#include <string>
#include <vector>

#include "model/core/file_form.hpp"
#include "model/core/numbers.hpp"

namespace lockstep {

/// Consecutive elements of a tensor, and the tensor of a file that has them.
struct StoredPart {
  /// How that one joins the parts of several experts.
  enum class Stacking {
    none,
    new_axis,
    rows,        ///< As in PEFT's first factor.
    interleaved  ///< As in its second: element by element.
  };

  std::string name;
  std::vector<Index> shape;  ///< Of the part.
  Index first = 0;           ///< In the tensor.
  Stacking stacking = Stacking::none;
  Index member = 0;

  Index elements() const;
  std::vector<Index> stored_shape(Index members) const;
};

std::vector<StoredPart> stored_parts(const std::string& name, const std::vector<Index>& shape,
                                     const FileForm& form);

/// Those of a family's forms that files with these tensors have. With none, those of new files.
FileForm form_in_use(const FileForm& possible, const std::vector<std::string>& stored_names);

bool matches_any(const std::vector<std::string>& shell_patterns, const std::string& name);

}  // namespace lockstep
