#include "data/records/cleaning_text.h"

#include <algorithm>
#include <span>

namespace lockstep {
namespace {

CleaningText passage_of_completions(const Record& record) {
  CleaningText passage{record.prompt + '\n' + record.completions[0]};
  if (record.completions.size() == 1) return passage;
  passage.rejected_start = passage.text.size();
  passage.text += '\n' + record.completions[1];
  return passage;
}

CleaningText passage_of_chats(const Record& record) {
  CleaningText passage;
  const auto append = [&](std::span<const Message> messages, bool system) {
    for (const Message& message : messages) {
      if ((message.role == "system") != system) continue;
      if (!passage.text.empty()) passage.text += '\n';
      passage.text += message.content;
    }
  };
  append(record.chats[0].messages, true);
  const size_t system_bytes = passage.text.size();
  append(record.chats[0].messages, false);
  passage.own_start = system_bytes == 0 ? 0 : std::min(system_bytes + 1, passage.text.size());
  if (record.chats.size() == 1) return passage;
  passage.rejected_start = passage.text.size();
  append(std::span(record.chats[1].messages).subspan(record.prompt_messages), false);
  return passage;
}

}  // namespace

CleaningText cleaning_text_of(const Record& record) {
  return record.chats.empty() ? passage_of_completions(record) : passage_of_chats(record);
}

}  // namespace lockstep
