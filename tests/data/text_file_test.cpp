#include "core/text_file.h"

#include "tests/data/helpers.h"
#include "tests/support/scratch_folder.h"

namespace lockstep::testing {
namespace {

using namespace std::string_literals;

std::string read(const std::string& bytes, int64_t limit = 1 << 20) {
  const ScratchFolder folder;
  return read_text_file(folder.write("a.txt", bytes), limit);
}

std::string utf16(const std::u16string& text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : u"\uFEFF" + text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

TEST(TextFile, EveryWayOfSavingGivesTheSameText) {
  const std::string clean = "café\n\n日本 😀\n";
  for (const std::string& saved :
       {clean, "\xEF\xBB\xBF" + clean, "café\r\n\r\n日本 😀\r\n"s, "café\r\r日本 😀\r"s,
        "café\n\n日本 😀"s, utf16(u"café\r\n\r\n日本 😀", false), utf16(u"café\n\n日本 😀\n", true)}) {
    EXPECT_EQ(read(saved), clean);
  }
  EXPECT_EQ(read(""), "");
  EXPECT_EQ(read("\xEF\xBB\xBF"), "");
}

TEST(TextFile, CharactersAndLineEndsMayStraddleBlocks) {
  for (size_t shift = 0; shift < 8; ++shift) {
    const std::string lead(131072 - shift, 'a');
    EXPECT_TRUE(read(lead + "😀\r\nb") == lead + "😀\nb\n") << shift;
    const std::u16string wide_lead(65536 - shift, u'a');
    EXPECT_TRUE(read(utf16(wide_lead + u"😀\r\nb", false)) == lead.substr(65536) + "😀\nb\n")
        << shift;
  }
}

TEST(TextFile, RefusesWhatIsNotTextWithItsLine) {
  EXPECT_THAT([] { read("ok\r\ncaf\xE9\n"); }, refuses("a.txt:2: byte 4 of the line, 0xE9"));
  EXPECT_THAT([] { read("ok\n\nb\0c"s); }, refuses("a.txt:3: found a zero byte"));
  EXPECT_THAT([] { read(utf16(u"ok\n"s + char16_t{0xD83D} + u"x", false)); },
              refuses("a.txt:2: the line holds half"));
  EXPECT_THAT([] { read(utf16(u"ok\n", true) + "x"); }, refuses("a.txt:2: the file ends in"));
  EXPECT_THAT([] { read("\x1F\x8B\x08"); }, refuses("compressed with gzip"));
  EXPECT_THAT([] { read("\x28\xB5\x2F\xFD"); }, refuses("compressed with zstd"));
  EXPECT_THAT([] { read("\xFF\xFE\0\0"s); }, refuses("UTF-32"));
}

TEST(TextFile, HoldsItsLimits) {
  EXPECT_EQ(read("123456789\n", 10), "123456789\n");
  EXPECT_THAT([] { read("a\n12345678901", 10); }, refuses("a.txt:2: the line is longer"));
  EXPECT_THAT([] { read("12345\n12345\n", 10); }, refuses("larger than the limit of 10 B"));
}

}  // namespace
}  // namespace lockstep::testing
