#include "transport/wire/protocol.hpp"

#include <fmt/ranges.h>

#include "support.hpp"

namespace headrace::protocol {
namespace {

std::string hex(const Message& message) {
  std::string text;
  for (const std::byte byte : encode(message))
    text += fmt::format("{:02x}", static_cast<unsigned>(byte));
  return text;
}

Notice a_notice() {
  const FrameInfo frame{5, 6, Time(Duration(7)), 8, {{9, {DType::int8, {10}}}}, {{11, 12}}, {16}};
  return {1, Where::receive_buffer, 2, 3, 4, {frame}, 13, {{14, 15}}};
}

std::string u32(unsigned low) { return fmt::format("{:02x}000000", low); }
std::string u64(unsigned low) { return u32(low) + u32(0); }
std::string text(char letter) { return u32(1) + fmt::format("{:02x}", unsigned(letter)); }

// Released consumers send and expect exactly these bytes.
TEST(Protocol, VersionOneKeepsItsBytes) {
  const std::string int8 = u32(4) + "696e7438";
  const std::string a = text('a');
  const std::string b = text('b');
  const std::string c = text('c');
  const Capabilities capabilities{"a", {{"b", "=", "f"}}, {"c"}, {"a"}, true, false, 2, {}, 5};
  const std::string capability_bytes = a + u32(1) + b + text('=') + text('f') + u32(1) + c +
                                       u32(1) + a + "0100" + u32(2) + u32(0) + u32(5);
  EXPECT_EQ(hex(Heartbeat{}), "00");
  EXPECT_EQ(hex(Challenge{{1, 2}, "a", "b", 3}), "01" + u32(1) + u32(2) + a + b + u32(3));
  EXPECT_EQ(hex(Hello{{1, 2}, "a", true}), "02" + u32(1) + u32(2) + a + "01");
  EXPECT_EQ(hex(Pass{1, 2, "a", 3}), "03" + u32(1) + "0200" + a + u32(3));
  EXPECT_EQ(hex(Refusal{"a", true}), "04" + a + "01");
  EXPECT_EQ(hex(Invitation{{1, 2}, "a", "b", true, false, 3}),
            "05" + u32(1) + u32(2) + a + b + "0100" + u32(3));
  EXPECT_EQ(hex(Join{1,
                     "a",
                     "b",
                     "c",
                     "d",
                     Sharing::latest_only,
                     {2, 3, 4},
                     capabilities,
                     MemoryKind::pinned}),
            "06" + u32(1) + a + b + c + text('d') + "02" + u32(2) + u32(3) + u32(4) +
                capability_bytes + "02");
  EXPECT_EQ(hex(Welcome{1,
                        2,
                        {DType::int8, {3}, {{"a", "b"}}, "c", true, {"a"}},
                        "d",
                        {MemoryKind::device, 4, 5, "a", "b", "c"},
                        capabilities,
                        Require::rdma}),
            "07" + u64(1) + u32(2) + int8 + u32(1) + u64(3) + u32(1) + a + b + c + "01" + u32(1) +
                a + text('d') + "03" + u64(4) + u64(5) + a + b + c + capability_bytes + "01");
  EXPECT_EQ(hex(Grant{1, 2, true, 3, false, Require::zero_copy, "a"}),
            "08" + u64(1) + u64(2) + "01" + u64(3) + "0002" + a);
  EXPECT_EQ(hex(Terms{1, 2, "a"}), "09" + u64(1) + u64(2) + a);
  const Path path{"a", Movement::staged, "b", "c", "a", {{"b", "c", 1}}, {"a", "b", "c"}};
  const std::string path_bytes = a + "02" + b + c + a + u32(1) + b + c + u32(1) + a + b + c;
  EXPECT_EQ(hex(path), "0a" + path_bytes);
  EXPECT_EQ(hex(a_notice()), "0b" + u64(1) + "01" + u64(2) + u64(3) + u64(4) + u32(1) + u64(5) +
                                 u32(6) + u64(7) + u64(8) + u32(1) + u64(9) + int8 + u32(1) +
                                 u64(10) + u32(1) + u64(11) + u64(12) + u32(1) + u64(16) + u64(13) +
                                 u32(1) + u64(14) + u64(15));
  EXPECT_EQ(hex(Release{{7}, Fate::declined}), "0c" + u32(1) + u64(7) + "01");
  EXPECT_EQ(hex(Ask{1}), "0d" + u64(1));
  EXPECT_EQ(hex(Restart{1}), "0e" + u32(1));
  EXPECT_EQ(hex(Leave{}), "0f");
  EXPECT_EQ(hex(End{1, 2}), "10" + u64(1) + u64(2));
  EXPECT_EQ(hex(Goodbye{}), "11");
  EXPECT_EQ(hex(Standby{"a"}), "12" + a);
  EXPECT_EQ(hex(Trial{1, 2, "a"}), "13" + u64(1) + u64(2) + a);
  EXPECT_EQ(hex(Outcome{path, 1, 2}), "14" + path_bytes + u64(1) + u64(2));
}

TEST(Protocol, CopyingFromThePoolOnlyAddsToVersionOne) {
  EXPECT_EQ(hex(Grant{.copies_itself = true}), hex(Grant{}) + "0001" + u64(0));
  Notice notice = a_notice();
  notice.source = 9;
  EXPECT_EQ(hex(notice), hex(a_notice()) + u64(9));
  EXPECT_EQ(hex(CopyOffer{{MemoryKind::device, 4, 5, "a", "b", "c"}}),
            "1703" + u64(4) + u64(5) + text('a') + text('b') + text('c'));
  EXPECT_EQ(hex(CopyAnswer{"a"}), "18" + text('a'));
  EXPECT_EQ(hex(Copied{1}), "19" + u64(1));
}

TEST(Protocol, UnusedPortsIsANewType) {
  EXPECT_EQ(hex(UnusedPorts{{2}, "a"}), "1a" + u32(1) + u32(2) + text('a'));
}

TEST(Protocol, VersionTwoAddsMetaRepliesAndBool) {
  Notice notice = a_notice();
  notice.meta = {"a"};
  EXPECT_EQ(hex(notice), hex(a_notice()) + u64(0) + u32(1) + text('a') + "00");
  EXPECT_EQ(hex(Reply{1, 2, {3, 4, Time(Duration(5)), 6}, "a", "b"}),
            "1b" + u64(1) + u64(2) + u64(3) + u32(4) + u64(5) + u64(6) + u32(0) + u32(0) + u32(0) +
                text('a') + text('b'));
  EXPECT_EQ(hex(ReplyTaken{1}), "1c" + u64(1));
  const Welcome welcome{.stream = {DType::boolean}};
  EXPECT_EQ(std::get<Welcome>(decode(encode(welcome, 2))).stream.dtype, DType::boolean);
  EXPECT_EQ(std::get<Welcome>(decode(encode(welcome, 1))).stream.dtype, DType::uint8);
}

TEST(Protocol, AnUpdateOnlyAddsToANotice) {
  Notice notice = a_notice();
  notice.update = {{{"a"}, true, "b"}};
  EXPECT_EQ(hex(notice), hex(a_notice()) + u64(0) + u32(0) + "00" + u32(1) + u32(1) + text('a') +
                             "01" + text('b'));
  EXPECT_EQ(std::get<Notice>(decode(encode(notice))).update, notice.update);
  EXPECT_FALSE(std::get<Join>(decode(encode(Join{}))).reads_updates);
  EXPECT_TRUE(std::get<Join>(decode(encode(Join{.reads_updates = true}))).reads_updates);
}

TEST(Protocol, LaterVersionsMayAddTypesAndFields) {
  std::vector<std::byte> bytes = encode(a_notice());
  bytes.resize(bytes.size() + 50);
  EXPECT_EQ(std::get<Notice>(decode(bytes)).frames, a_notice().frames);
  bytes[0] = std::byte{200};
  EXPECT_TRUE(std::holds_alternative<Unknown>(decode(bytes)));
}

TEST(Protocol, AMessageCutAnywhereIsAnError) {
  const std::vector<std::byte> bytes = encode(a_notice());
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THROW(decode({bytes.data(), size}), Error) << size;
  }
}

}  // namespace
}  // namespace headrace::protocol
