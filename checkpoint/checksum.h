#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace lockstep {

// XXH3 with 64 bits, as 16 hexadecimal digits.
std::string checksum(std::span<const std::byte> bytes);
inline std::string checksum(std::string_view text) {
  return checksum(std::as_bytes(std::span(text)));
}

}  // namespace lockstep
