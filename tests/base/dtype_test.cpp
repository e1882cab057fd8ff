#include "base/dtype.h"

#include <gtest/gtest.h>

#include <cmath>

namespace millrace {
namespace {

// Every code survives a round trip, and each midpoint between neighbours goes to the even one.
template <typename Bits>
void expect_nearest_even(float (*widen)(Bits), Bits (*narrow)(float), unsigned largest) {
  for (unsigned code = 0; code < largest; ++code) {
    const float low = widen(static_cast<Bits>(code));
    const float high = widen(static_cast<Bits>(code + 1));
    const float middle = low + (high - low) / 2;
    ASSERT_EQ(narrow(low), code);
    ASSERT_EQ(widen(narrow(-low)), -low);
    ASSERT_EQ(narrow(middle), code + code % 2);
    ASSERT_EQ(narrow(std::nextafter(middle, low)), code);
    ASSERT_EQ(narrow(std::nextafter(middle, high)), code + 1);
  }
  EXPECT_TRUE(std::isnan(widen(narrow(NAN))));
}

TEST(DType, RoundsToNearestEven) {
  expect_nearest_even(f16_to_float, float_to_f16, 0x7BFF);
  expect_nearest_even(bf16_to_float, float_to_bf16, 0x7F7F);
  expect_nearest_even(fp8_to_float, float_to_fp8, 0x7E);
}

TEST(DType, KnownValues) {
  EXPECT_EQ(f16_to_float(0x7BFF), 65504.0F);
  EXPECT_EQ(f16_to_float(1), 0x1p-24F);
  EXPECT_EQ(fp8_to_float(0x7E), 448.0F);
  EXPECT_EQ(fp8_to_float(1), 0x1p-9F);
  EXPECT_EQ(float_to_fp8(1e9F), 0x7E);
  EXPECT_TRUE(std::isinf(f16_to_float(float_to_f16(65520.0F))));
}

}  // namespace
}  // namespace millrace
