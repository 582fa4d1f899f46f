#pragma once

#include <vector>

#include "io/chat/example.hpp"
#include "io/records/fields.hpp"

namespace lockstep {

/// The `input_ids` of a record, with the targets that its labels and masks leave. A row that was
/// packed gives each of its examples.
std::vector<Example> tokens_to_predict(const Fields& record, bool follows_first_release);
Example tokens_to_classify(const Fields& record);

}  // namespace lockstep
