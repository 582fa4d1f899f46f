#pragma once

#include <string_view>
#include <vector>

#include "io/chat/chat.hpp"
#include "io/records/fields.hpp"

namespace lockstep {

/// The turns in a field of a record: a list of turns or of exchanges, or one turn. `mask` names a
/// field that says for each entry of the list whether it is learned.
std::vector<Message> read_turns(const Fields& record, std::string_view name,
                                bool follows_first_release, std::string_view mask = {});

/// A table's cell holds turns as JSON, or as Python prints them, which `read_turns` refuses.
bool spells_turns(const OrderedJson& value);

/// Refuses a record or turn that brings images, audio or video. `advice` ends the message.
void refuse_media(const Fields& fields, std::string_view advice = {});

/// `lockstep-parquet` writes a stand-in for what JSON cannot say, which must not be learned.
void refuse_unreadable_values(const OrderedJson& value, std::string_view name);

}  // namespace lockstep
