#include "base/progress.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/wording.h"

namespace millrace {
namespace {

TEST(Quantities, AreWrittenForPeople) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes((1 << 20) - 1), "1.0 MiB");
  EXPECT_EQ(format_bytes(14'496'047'104), "13.5 GiB");
  EXPECT_EQ(format_count(-123456), "-123,456");
  EXPECT_EQ(format_count(1000), "1,000");
  EXPECT_EQ(format_duration(0.42), "0.4s");
  EXPECT_EQ(format_duration(59.7), "1m 00s");
  EXPECT_EQ(format_duration(7620), "2h 07m");
  EXPECT_EQ(format_figure(4.5), "4.50");
  EXPECT_EQ(format_figure(NAN), "nan");
}

TEST(Quantities, AreReadWholeOrNotAtAll) {
  EXPECT_EQ(parse_bytes("1.5 GB"), 1'500'000'000U);
  EXPECT_EQ(parse_bytes("24gib"), uint64_t{24} << 30);
  EXPECT_EQ(parse_bytes("4096"), 4096U);
  for (const char* text : {"", "GiB", "-1", "1,5GB", "1GiB2", "nan", "99999999999TB"})
    EXPECT_FALSE(parse_bytes(text)) << text;
  EXPECT_EQ(parse_duration("1h30m"), 5400);
  EXPECT_EQ(parse_duration("250ms"), 0.25);
  EXPECT_EQ(parse_duration("2.5"), 2.5);
  for (const char* text : {"", "1h30", "1.2.3", "-5s", "5 weeks"}) EXPECT_FALSE(parse_duration(text)) << text;
}

TEST(Progress, ResumedWorkDoesNotInflateTheRate) {
  Progress progress("run", 2000, "rows", 900);
  progress.advance(100);
  EXPECT_EQ(progress.describe(10), "1,000/2,000 rows (50%), 10/s, 1m 40s left");
  EXPECT_EQ(Progress("download", 0, "bytes", 2048).describe(1), "2.0 KiB");
}

}  // namespace
}  // namespace millrace
