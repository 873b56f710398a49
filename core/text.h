#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace lockstep {

// Takes one line meant for the user. Library code prints nothing itself, since only its caller
// knows which rank should speak.
using Notify = std::function<void(std::string_view)>;

// Spells out control characters (but for new lines and tabs) and bytes that are not UTF-8, so that
// users' text cannot drive a terminal.
std::string printable(std::string_view text);

// "1,234,567"
std::string format_count(int64_t count);

// "1.5 GiB"
std::string format_bytes(int64_t bytes);

}  // namespace lockstep
