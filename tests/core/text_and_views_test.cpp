#include <gtest/gtest.h>

#include <array>

#include "core/error.h"
#include "core/text.h"
#include "core/view.h"

namespace lockstep {
namespace {

TEST(Text, PrintableSpellsOutWhatCouldDriveATerminal) {
  EXPECT_EQ(printable("naïve\t日本\n"), "naïve\t日本\n");
  EXPECT_EQ(printable("\x1b[2J\r\xc2\x9b\xff"), "\\x1b[2J\\x0d\\xc2\\x9b\\xff");
  EXPECT_EQ(printable("\xed\xa0\x80\xe2\x82"), "\\xed\\xa0\\x80\\xe2\\x82");
}

TEST(Text, Amounts) {
  EXPECT_EQ(format_count(999), "999");
  EXPECT_EQ(format_count(-123456), "-123,456");
  EXPECT_EQ(format_count(70553706496), "70,553,706,496");
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(int64_t{3} << 29), "1.5 GiB");
}

TEST(View, RangesStayInside) {
  std::array<float, 12> values{};
  const View matrix{values.data(), DType::fp32, 3, 4, 4};
  const View corner = matrix.row_range(1, 2).col_range(2, 2);
  EXPECT_EQ(corner.as<float>(), &values[6]);
  EXPECT_EQ(corner.stride, 4);
  EXPECT_THROW(corner.flat_range(0, 3), Error);
  EXPECT_THROW(matrix.row_range(2, 2), Error);
}

}  // namespace
}  // namespace lockstep
