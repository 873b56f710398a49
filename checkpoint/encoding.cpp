
#include "checkpoint/encoding.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <cstring>

#include "core/half.h"
#include "kernels/nf4.h"

namespace lockstep {
namespace {

DType floating_type(Encoding encoding) {
  if (encoding == Encoding::fp32) return DType::fp32;
  return encoding == Encoding::bf16 ? DType::bf16 : DType::fp16;
}

}  // namespace

int64_t encoded_bytes(Encoding encoding, int64_t count) {
  return encoding == Encoding::nf4 ? nf4_bytes(count) : count * size_of(floating_type(encoding));
}

std::span<const std::byte> encoded(Encoding encoding, std::span<const float> values,
                                   std::vector<std::byte>& buffer) {
  if (encoding == Encoding::fp32) return std::as_bytes(values);
  buffer.resize(encoded_bytes(encoding, std::ssize(values)));
  if (encoding == Encoding::nf4) {
    std::vector<Nf4Block> blocks(values.size() / kNf4BlockSize);
    quantize(values, blocks);
    std::memcpy(buffer.data(), blocks.data(), buffer.size());
  } else {
    encode(values, floating_type(encoding), buffer.data());
  }
  return buffer;
}

void decode(Encoding encoding, std::span<const std::byte> bytes, std::span<float> values) {
  if (encoding != Encoding::nf4) return decode(bytes.data(), floating_type(encoding), values);
  std::vector<Nf4Block> blocks(bytes.size() / sizeof(Nf4Block));
  std::memcpy(blocks.data(), bytes.data(), bytes.size());
  dequantize(blocks, values);
}

std::string checksum(std::span<const std::byte> bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

}  // namespace lockstep
