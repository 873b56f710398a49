#include "core/text.h"

#include <fmt/format.h>

#include "core/utf8.h"

namespace lockstep {

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text[0]);
    const size_t length = utf8_length(text);
    const bool c0_control = (lead < 0x20 && lead != '\n' && lead != '\t') || lead == 0x7F;
    const bool c1_control = length == 2 && lead == 0xC2 && (text[1] & 0x20) == 0;
    if (length == 0 || c0_control || c1_control) {
      shown += fmt::format("\\x{:02x}", lead);
      text.remove_prefix(1);
    } else {
      shown += text.substr(0, length);
      text.remove_prefix(length);
    }
  }
  return shown;
}

std::string format_count(int64_t count) {
  std::string digits = std::to_string(count);
  const int64_t sign = count < 0 ? 1 : 0;
  for (int64_t at = std::ssize(digits) - 3; at > sign; at -= 3) digits.insert(at, 1, ',');
  return digits;
}

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto amount = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGTPE";
  while (amount >= 1024) {
    amount /= 1024;
    prefixes.remove_prefix(1);
  }
  return fmt::format("{:.1f} {}iB", amount, prefixes.front());
}

}  // namespace lockstep
