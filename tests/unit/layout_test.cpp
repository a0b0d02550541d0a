#include "layout/layout.hpp"

#include <gmock/gmock.h>

#include "layout/header_writer.hpp"
#include "layout/parser.hpp"
#include "presets/dqri/dqri.hpp"
#include "support.hpp"

namespace headrace {
namespace {

LayoutSpec with_fields() {
  LayoutSpec spec;
  spec.fields.push_back(Field::of_type("a", 0, "u16be"));
  spec.fields.push_back(Field::of_type("b", 2, "u8"));
  spec.fields.push_back(Field::of_type("wide", 3, "u64le"));
  return spec;
}

std::int64_t value_of(std::string_view text, std::uint64_t a, std::uint64_t b = 0) {
  return static_cast<std::int64_t>(
      Expression::parse(text, with_fields().fields).evaluate({0, 0, 0, 0, a, b}));
}

Layout layout_of(std::string_view id, std::string_view position, std::uint32_t frame_bytes) {
  LayoutSpec spec = with_fields();
  spec.id = Expression::parse(id, spec.fields);
  spec.position = Expression::parse(position, spec.fields);
  spec.payload_at = Expression(11);
  return {spec, frame_bytes};
}

TEST(Field, ReadsEveryWidthInBothOrdersUpToThePacketsEnd) {
  const std::array<std::uint8_t, 9> raw{0, 1, 2, 3, 4, 5, 6, 7, 8};
  const Bytes packet = std::as_bytes(std::span(raw));
  EXPECT_EQ(Field::of_type("", 1, "u24be").read(packet), 0x010203);
  EXPECT_EQ(Field::of_type("", 6, "u24le").read(packet), 0x080706);
  EXPECT_EQ(Field::of_type("", 4, "u40be").read(packet), 0x0405060708);
  EXPECT_EQ(Field::of_type("", 0, "u48le").read(packet), 0x050403020100);
  EXPECT_EQ(Field::of_type("", 1, "u64be").read(packet), 0x0102030405060708);
  EXPECT_EQ((Field{"", 1, 2, std::endian::big, 1, 8, false}.read(packet)), 0x81);
}

TEST(Field, WritingLeavesNeighbouringBitsAlone) {
  std::array<std::byte, 3> packet{std::byte{0xff}, std::byte{0xff}, std::byte{0xff}};
  Field{"", 0, 2, std::endian::big, 4, 8, false}.write(packet, 0x12);
  EXPECT_THAT(packet, testing::ElementsAre(std::byte{0xf1}, std::byte{0x2f}, std::byte{0xff}));
}

TEST(Expression, FollowsArithmetic) {
  EXPECT_EQ(value_of("(a - 1) * 1364", 3), 2728);
  EXPECT_EQ(value_of("2 * a + b * 0x10 - -1", 5, 2), 43);
  EXPECT_EQ(value_of("a - b - 1", 10, 3), 6);
  EXPECT_EQ(value_of("a / 4 * 4 + a % 4", 1023), 1023);
  EXPECT_EQ(value_of("100 / 8 % 5", 0), 2);
  EXPECT_EQ(value_of("(a - 5) / 2", 2), -2);
  EXPECT_EQ(value_of("(a - 5) % 4", 2), 1);
  EXPECT_EQ(value_of("3 * (a - 5) * (b + 1) * b / 2 + a", 2, 4), -88);
  EXPECT_EQ(value_of("a - 0.0.1.2", 300), 42);
}

TEST(Expression, RefusesWhatItCannotMean) {
  for (const char* text : {"", "a +", "a b", "a / b", "4 / a", "a % -1", "c", "a << 2", "1.5",
                           "wide * wide", "wide * 0xffffffffffffffff * 0xffffffffffffffff"}) {
    EXPECT_THROW(value_of(text, 0), InputError) << text;
  }
  EXPECT_THROW(value_of(std::string(400, '(') + "a" + std::string(400, ')'), 0), InputError);
}

TEST(Layout, IdsWrapWhereTheirExpressionDoes) {
  EXPECT_EQ(layout_of("a", "0", 8).numbering().period, 65536);
  EXPECT_EQ(layout_of("a / 16", "0", 8).numbering().period, 4096);
  EXPECT_EQ(layout_of("a * 256 + b", "0", 8).numbering().period, 1U << 24U);
  EXPECT_EQ(layout_of("b * 10", "0", 8).numbering().period, 2560);
  EXPECT_EQ(layout_of("wide", "0", 8).numbering().period, 0);
}

TEST(Layout, TheLeadingDigitDecidesWhereAnIdWraps) {
  for (const auto& [id, period] : {std::pair{"a * 200 + b", 65536U * 200},
                                   {"b * 200 + a", 256 * 200},
                                   {"wide + (b * 10 + a) * 2", 256 * 20},
                                   {"(b * 200 + a) / 8", 256 * 25},
                                   {"a % 60 * 200 + b", 60 * 200},
                                   {"(a - 1) / 8", 8192},
                                   {"(wide + b * 128) % 1000000", 1000000},
                                   {"a + b", 65536 + 255}}) {
    EXPECT_EQ(layout_of(id, "0", 8).numbering().period, period) << id;
  }
}

TEST(Layout, ADigitThatCountsFromOneStillStepsByOneAcrossTheWrap) {
  for (const char* id : {"b * 200 + a", "b * 200 + a - 1", "(b * 200 + a + 1) * 2 / 2"}) {
    const Layout layout = layout_of(id, "0", 8);
    std::uint64_t last = layout.id_of({0, 0, 0, 0, 200, 253});
    for (const std::uint64_t second : {254, 255, 0}) {
      for (std::uint64_t number = 1; number <= 200; ++number) {
        const std::uint64_t next = layout.id_of({0, 0, 0, 0, number, second});
        ASSERT_EQ(layout.numbering().distance(last, next), 1)
            << id << " " << second << " " << number;
        last = next;
      }
    }
  }
}

TEST(Layout, ASumThatIsNotOfDigitsKeepsItsValue) {
  const Layout layout = layout_of("a + b * 16", "0", 8);
  for (std::uint64_t a = 4000; a < 4200; ++a) EXPECT_EQ(layout.id_of({0, 0, 0, 0, a, 1}), a + 16);
}

TEST(Layout, AHugeFieldDoesNotOverflowIntoTheFrame) {
  const Layout layout = layout_of("a", "wide * 8192", 16384);
  std::array<std::byte, 20> packet{};
  layout.spec().fields.back().write(packet, std::uint64_t{1} << 51U);
  std::vector<Fragment> fragments;
  EXPECT_EQ(Parser(layout).parse({packet, {}, {}}, fragments), ParseResult::outside_frame);
}

TEST(Layout, AnyBytesGiveAFragmentInsideBothBuffersOrAReason) {
  LayoutSpec spec = with_fields();
  spec.id = Expression::parse("wide", spec.fields);
  spec.position = Expression::parse("a % 300 - 20", spec.fields);
  spec.payload_at = Expression::parse("b % 32 - 4", spec.fields);
  spec.payload_size = Expression::parse("a / 1024 - 2", spec.fields);
  test::Random random(1);
  int fragments = 0;
  for (const Layout& layout : {Layout(spec, 200), Layout(dqri_layout(8192), 8192)}) {
    Parser parser(layout);
    for (int i = 0; i < 20000; ++i) {
      std::vector<std::byte> packet(random.between(0, 80));
      random.fill(packet);
      std::vector<Fragment> parsed;
      if (const ParseResult result = parser.parse({packet, {}, {}}, parsed);
          result != ParseResult::fragment) {
        ASSERT_NE(parser.explain(result), "");
        continue;
      }
      const Fragment& fragment = parsed.front();
      ++fragments;
      ASSERT_GE(fragment.data, packet.data());
      ASSERT_LE(fragment.data + fragment.size, packet.data() + packet.size());
      ASSERT_LE(fragment.position + fragment.size, layout.frame_bytes());
    }
  }
  EXPECT_GT(fragments, 1000);
}

TEST(HeaderWriter, RunsLayoutsBackwards) {
  for (const auto& [id, position] : {std::pair{"a", "(b - 60) * 100"},
                                     {"(a - 1) / 8", "(a - 1) % 8 * 100"},
                                     {"a * 256 + b", "wide"},
                                     {"wide", "a * 400 + b * 100"},
                                     {"a", "(7 - b) * 100"}}) {
    const HeaderWriter writer(layout_of(id, position, 800), 100);
    std::array<std::byte, 111> packet{};
    writer.write(packet, 300, 5, 0);
    std::vector<Fragment> parsed;
    ASSERT_EQ(Parser(writer.layout()).parse({packet, {}, {}}, parsed), ParseResult::fragment) << id;
    EXPECT_EQ(parsed.front().id, 300);
    EXPECT_EQ(parsed.front().position, 500);
  }
}

TEST(HeaderWriter, RefusesALayoutThatCannotReachEveryByte) {
  EXPECT_THROW(HeaderWriter(layout_of("a", "b * 100", 100'000), 0), InputError);
  EXPECT_THROW(HeaderWriter(layout_of("a", "b * 100", 800), 150), InputError);
}

}  // namespace
}  // namespace headrace
