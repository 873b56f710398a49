#pragma once

#include "data/chat/adapted_chat.h"

namespace lockstep {

// Refuses a chat of which the template would drop something that bears on a learnt reply: tools,
// tool calls, reasoning or a message. With `prompts`, the reply is the one to be generated.
void check_coverage(const AdaptedChat& chat, const ChatProgram& program,
                    const TemplateTraits& traits, bool prompts, ChatNotices& remarks);

}  // namespace lockstep
