#pragma once

#include "io/records/fields.hpp"
#include "io/records/record_shape.hpp"

/// The shapes of records for the tasks after fine-tuning.
namespace lockstep {

/// `second` is the chosen answer. With no `first`, each answer starts with the prompt.
std::optional<RecordShape> shape_of_pair(const Fields& fields, const RecordFormat& format);

/// A pair, or else one answer whose `label` is a verdict or, for `Purpose::reward`, a score.
std::optional<RecordShape> shape_of_feedback(const Fields& fields, const RecordFormat& format,
                                             Purpose purpose);

/// `second` is a reference for the rewards.
std::optional<RecordShape> shape_of_prompt(const Fields& fields, const RecordFormat& format);

/// A pair with no prompt of its own, beside a text that may be one, is ambiguous.
void refuse_unread_prompt(const Fields& fields, const RecordShape& shape);

/// Says which fields a record for this purpose needs.
[[noreturn]] void refuse_feedback_shape(const Fields& fields, Purpose purpose);

}  // namespace lockstep
