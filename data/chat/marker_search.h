#pragma once

#include <optional>
#include <span>
#include <string>

#include "data/chat/chat.h"
#include "data/chat/chat_replies.h"

namespace lockstep {

// How runs of the first defaults find replies: in the whole conversation, between the markers of
// one of the built-in kinds. It gives the template only roles and contents.
class MarkerSearch {
 public:
  // Nothing for a template of another kind, which no such run can have used.
  static std::optional<MarkerSearch> for_template(const ChatProgram& program,
                                                  const Tokenizer& tokenizer);

  MarkedChat mark(std::span<const Message> messages, const ChatProgram& program,
                  const TokenFinder& special_tokens) const;

 private:
  std::vector<TextSpan> replies(const RenderedChat& chat) const;

  std::string opener_;
  std::string terminator_;
};

}  // namespace lockstep
