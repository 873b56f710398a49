#pragma once

#include <vector>

#include "data/chat/adapted_chat.h"

namespace lockstep {

struct MarkedChat {
  RenderedChat laid_out;
  std::vector<TextSpan> targets;  // in ascending order
  bool ends_in_call = false;      // its last learnt reply calls a tool
};

// Puts each learnt reply after the text that generation would give it. That is the whole
// conversation as the template writes it, which then comes first, unless the template writes a turn
// differently once another follows.
std::vector<MarkedChat> mark_replies(const AdaptedChat& chat, const ChatProgram& program,
                                     const TemplateTraits& traits, ChatNotices& remarks);

}  // namespace lockstep
