#include "core/units.hpp"

#include <gtest/gtest.h>

#include "headrace/error.hpp"

namespace headrace {
namespace {

TEST(Units, ReadsNumbersAsPeopleWriteThem) {
  EXPECT_EQ(parse_count("1_600_000"), 1600000);
  EXPECT_EQ(parse_count("1.6e6"), 1600000);
  EXPECT_EQ(parse_count("0x10"), 16);
  EXPECT_EQ(parse_count("010"), 10);
  EXPECT_EQ(parse_count("18446744073709551615"), ~std::uint64_t{0});
  EXPECT_EQ(parse_size("256MiB"), 256 * kMiB);
  EXPECT_EQ(parse_size("1.5 kB"), 1500);
  EXPECT_EQ(parse_size("8.2MB"), 8200000);
  EXPECT_EQ(parse_size("0x2000"), 8192);
  EXPECT_EQ(parse_size("1_048_576"), kMiB);
  EXPECT_EQ(parse_number("-0X1E"), -30);
  EXPECT_EQ(parse_duration("200ms"), 200ms);
  EXPECT_EQ(parse_duration("1.5s"), 1500ms);
  EXPECT_EQ(parse_rate("95Gbit/s").bits_per_second, 95e9);
  EXPECT_FALSE(parse_rate("max").limited());
  EXPECT_DOUBLE_EQ(parse_probability("0.01%"), 0.0001);
}

TEST(Units, RefusesWhatIsAmbiguous) {
  for (const char* text : {"", "-1", "1.5", "1,000", "ten", "0x", "1e30", "nan"}) {
    EXPECT_THROW(parse_count(text), InputError) << text;
  }
  EXPECT_THROW(parse_duration("200"), InputError);
  EXPECT_THROW(parse_duration("5m"), InputError);
  EXPECT_THROW(parse_rate("10"), InputError);
  EXPECT_THROW(parse_rate("10GB"), InputError);
  EXPECT_THROW(parse_size("1.5"), InputError);
  EXPECT_THROW(parse_number("0x-5"), InputError);
  EXPECT_THROW(parse_size("1G"), InputError);
  EXPECT_THROW(parse_probability("2"), InputError);
  EXPECT_THROW(parse_number("1,25"), InputError);
}

TEST(Units, WritesCountsAndSizesForReading) {
  EXPECT_EQ(format_count(1600007), "1,600,007");
  EXPECT_EQ(format_size(128 * kKiB), "128 KiB");
  EXPECT_EQ(format_size(1536 * kMiB), "1.5 GiB");
}

}  // namespace
}  // namespace headrace
