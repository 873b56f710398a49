#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "data/chat/chat.h"
#include "data/records/field_reader.h"

// The ways in which trainers mark a record or a reply as not to be learnt. What looks like such a
// mark and cannot be followed is refused by name.
namespace lockstep {

// Of true, false, 1 and 0, also as a table's cell spells them.
std::optional<bool> flag_of(const RecordJson& value);

// Takes the marks of a whole record, and returns the name of one that is against it, or nothing.
// Without replies, a number under "label" is taken for a class.
std::string take_record_marks(FieldReader& record, bool has_replies);

// Takes the lists with a flag for each message, or for each reply, and applies them.
void take_mark_lists(FieldReader& record, std::span<Message> messages);

// Takes the marks of a message or a part of one, and returns whether it may be learnt.
bool take_message_marks(FieldReader& message, bool is_reply, std::string_view where);

// Refuses any column that is left and looks like a mark. `unmasked_ids` counts the record's
// ready-made ids, if nothing has said which of them are targets.
void refuse_other_marks(FieldReader& record, bool has_replies, size_t unmasked_ids);

}  // namespace lockstep
