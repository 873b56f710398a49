#pragma once

#include <cstdint>
#include <span>
#include <string_view>

// Counter-based random numbers: each is a function of a key and an index, so it does not matter who
// draws it, or when. Stored runs depend on these values: they must never change.
namespace lockstep {

// The SplitMix64 finaliser.
constexpr uint64_t mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// The MurmurHash3 finaliser, for vector lanes.
constexpr uint32_t mix32(uint32_t x) {
  x = (x ^ (x >> 16)) * 0x85EBCA6B;
  x = (x ^ (x >> 13)) * 0xC2B2AE35;
  return x ^ (x >> 16);
}

// 64 random bits, which also serve as the key of an independent sequence.
constexpr uint64_t random_bits(uint64_t key, uint64_t index) {
  return mix64(mix64(key) + (index + 1) * 0x9E3779B97F4A7C15);
}

constexpr uint64_t named_key(uint64_t key, std::string_view name) {
  for (const char letter : name) key = random_bits(key, static_cast<unsigned char>(letter));
  return key;
}

// 32 random bits for one column of the row whose key is `row_key`.
constexpr uint32_t column_bits(uint64_t row_key, uint32_t column) {
  return mix32(mix32(column ^ static_cast<uint32_t>(row_key)) +
               static_cast<uint32_t>(row_key >> 32));
}

// Elements [first, first + values.size()) of the normal(0, deviation) sequence of `key`.
void fill_normal(uint64_t key, int64_t first, float deviation, std::span<float> values);

}  // namespace lockstep
