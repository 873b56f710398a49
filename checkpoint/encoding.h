#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// How a shard stores a part's values. Only the kept base of a QLoRA run has others than fp32.
enum class Encoding : uint8_t { fp32, bf16, fp16, nf4 };

// In NF4 the count is a whole number of blocks.
int64_t encoded_bytes(Encoding encoding, int64_t count);

// The values' own memory in fp32, and else `buffer`, which then holds them.
std::span<const std::byte> encoded(Encoding encoding, std::span<const float> values,
                                   std::vector<std::byte>& buffer);
void decode(Encoding encoding, std::span<const std::byte> bytes, std::span<float> values);

// XXH3 with 64 bits, as 16 hexadecimal digits.
std::string checksum(std::span<const std::byte> bytes);
inline std::string checksum(std::string_view text) {
  return checksum(std::as_bytes(std::span(text)));
}

}  // namespace lockstep
