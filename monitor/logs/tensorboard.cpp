#include "monitor/logs/tensorboard.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <chrono>

#include "core/error.h"
#include "core/text.h"

namespace lockstep {
namespace {

constexpr std::string_view kEventFilePrefix = "events.out.tfevents.";

// The numbers of the fields in TensorBoard's protocol buffers.
constexpr int kEventWallTime = 1;
constexpr int kEventStep = 2;
constexpr int kEventFileVersion = 3;
constexpr int kEventSummary = 5;
constexpr int kEventSessionLog = 7;
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
constexpr int kValueFloat = 2;
constexpr int kSessionStatus = 1;
constexpr int kStatusStart = 1;

template <typename Word>
std::string little_endian(Word word) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&word), sizeof word};
}

class ProtoMessage {
 public:
  ProtoMessage& integer(int field, uint64_t value) { return key(field, 0).varint(value); }
  ProtoMessage& real(int field, double value) { return key(field, 1).raw(little_endian(value)); }
  ProtoMessage& real(int field, float value) { return key(field, 5).raw(little_endian(value)); }
  ProtoMessage& text(int field, std::string_view value) {
    return key(field, 2).varint(value.size()).raw(value);
  }
  const std::string& bytes() const { return bytes_; }

 private:
  ProtoMessage& key(int field, int wire_type) { return varint(field << 3 | wire_type); }
  ProtoMessage& varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
    return *this;
  }
  ProtoMessage& raw(std::string_view more) {
    bytes_ += more;
    return *this;
  }

  std::string bytes_;
};

constexpr std::array<uint32_t, 256> kCastagnoliTable = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc % 2 == 1 ? 0x82F63B78 : 0);
    table[byte] = crc;
  }
  return table;
}();

std::string with_masked_crc(const std::string& bytes) {
  uint32_t crc = UINT32_MAX;
  for (const char byte : bytes) crc = crc >> 8 ^ kCastagnoliTable[(crc ^ byte) & 0xFF];
  return bytes + little_endian(std::rotr(~crc, 15) + 0xA282EAD8);
}

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string event_record(int64_t step, int field, std::string_view contents) {
  ProtoMessage event;
  event.real(kEventWallTime, seconds_since_1970()).integer(kEventStep, step).text(field, contents);
  return with_masked_crc(little_endian(uint64_t{event.bytes().size()})) +
         with_masked_crc(event.bytes());
}

// TensorBoard reads files in the order of their names, so this one's must be the last, even after
// a launch in the same second or on a node whose clock is ahead.
File next_event_file(const std::filesystem::path& folder) {
  make_folders(folder);
  auto stamp = static_cast<uint64_t>(seconds_since_1970());
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder)) {
    const std::string name = file.filename();
    if (!name.starts_with(kEventFilePrefix)) continue;
    uint64_t earlier = 0;
    std::from_chars(name.data() + kEventFilePrefix.size(), name.data() + name.size(), earlier);
    stamp = std::max(stamp, earlier + 1);
  }
  return File::create(folder / fmt::format("{}{:010}.lockstep", kEventFilePrefix, stamp));
}

}  // namespace

TensorBoardWriter::TensorBoardWriter(const std::filesystem::path& folder, int64_t kept_step)
    : file_(next_event_file(folder)) {
  file_.write(event_record(0, kEventFileVersion, "brain.Event:2"));
  rewind(kept_step);
}

void TensorBoardWriter::scalars(int64_t step,
                                std::span<const std::pair<std::string, double>> values) {
  ProtoMessage summary;
  for (const auto& [tag, value] : values) {
    // A tag may hold a file's name, and one that is not UTF-8 would spoil the whole event.
    summary.text(kSummaryValue, ProtoMessage()
                                    .text(kValueTag, printable(tag))
                                    .real(kValueFloat, static_cast<float>(value))
                                    .bytes());
  }
  file_.write(event_record(step, kEventSummary, summary.bytes()));
}

// At the start of a session, readers drop what they have from its step on.
void TensorBoardWriter::rewind(int64_t kept_step) {
  file_.write(event_record(kept_step + 1, kEventSessionLog,
                           ProtoMessage().integer(kSessionStatus, kStatusStart).bytes()));
}

}  // namespace lockstep
