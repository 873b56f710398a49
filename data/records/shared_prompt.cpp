#include "data/records/shared_prompt.h"

#include <algorithm>
#include <cctype>

#include "core/utf8.h"

namespace lockstep {

size_t shared_prompt_length(std::string_view chosen, std::string_view rejected) {
  size_t length = std::ranges::mismatch(chosen, rejected).in1 - chosen.begin();
  constexpr std::string_view kReplyOpener = "\n\nAssistant:";
  const size_t opener = chosen.substr(0, length).rfind(kReplyOpener);
  if (opener != std::string_view::npos) return opener + kReplyOpener.size();

  if (length < chosen.size()) length = start_of_character(chosen, length);
  // A cut inside a word would give tokens that generation never sees. Scripts without spaces have
  // none within reach.
  constexpr size_t kLongestWord = 32;
  const size_t gap = chosen.substr(0, length).find_last_of(" \t\n");
  if (gap != std::string_view::npos && length - gap <= kLongestWord) {
    // Tokenizers join a space to the word after it.
    return chosen[gap] == ' ' ? gap : gap + 1;
  }
  while (length > 0 && std::isalnum(static_cast<unsigned char>(chosen[length - 1])) != 0) --length;
  return length;
}

}  // namespace lockstep
