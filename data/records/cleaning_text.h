#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "data/records/record.h"

namespace lockstep {

// A record's text as cleaning sees it: its system prompts, which many records share; then its own
// text; then a rejected reply, which is meant to be bad.
struct CleaningText {
  std::string text;
  size_t own_start = 0;
  size_t rejected_start = std::string::npos;

  // For the rules that compare records.
  std::string_view distinctive() const { return std::string_view(text).substr(own_start); }
  // For those that judge its quality.
  std::string_view own() const {
    return std::string_view(text).substr(0, rejected_start).substr(own_start);
  }
};

// Of a record with completions or chats.
CleaningText cleaning_text_of(const Record& record);

}  // namespace lockstep
