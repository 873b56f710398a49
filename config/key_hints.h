#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lockstep {

// The one of `names` that a user most likely meant by `unknown`, which may be misspelt, in the
// wrong section, or another trainer's name for it. Nothing if none is like it, or several are.
std::optional<std::string> likeliest_key(std::string_view unknown,
                                         std::span<const std::string> names);

}  // namespace lockstep
