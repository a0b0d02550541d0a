#include "transport/protocol.hpp"

#include <fmt/ranges.h>

#include "support.hpp"
#include "transport/path.hpp"

namespace headrace::protocol {
namespace {

std::string hex(const Message& message) {
  std::string text;
  for (const std::byte byte : encode(message))
    text += fmt::format("{:02x}", static_cast<unsigned>(byte));
  return text;
}

Notice a_notice() { return {1, 2, 3, 4, {{5, 6, Time(Duration(7)), 8, {}, {{9, 10}}}}}; }

// Released consumers send and expect exactly these bytes.
TEST(Protocol, VersionOneKeepsItsBytes) {
  EXPECT_EQ(hex(Heartbeat{}), "00");
  EXPECT_EQ(hex(Hello{1, 2, "g"}),
            "01"
            "01000000"
            "02000000"
            "0100000067");
  EXPECT_EQ(hex(Welcome{1, 2, {DType::int8, {3}, {{"s", "p"}}, "t"}}),
            "02"
            "01000000"
            "0200000000000000"
            "04000000696e7438"
            "010000000300000000000000"
            "01000000"
            "0100000073"
            "0100000070"
            "0100000074");
  EXPECT_EQ(hex(Refusal{"r"}), "030100000072");
  EXPECT_EQ(hex(Grant{1, 2}), "0401000000000000000200000000000000");
  EXPECT_EQ(hex(Path{"t", true, ""}), "0501000000740100000000");
  EXPECT_EQ(hex(a_notice()),
            "060100000000000000020000000000000003000000000000000400000000000000"
            "010000000500000000000000060000000700000000000000080000000000000000000000"
            "0100000009000000000000000a00000000000000");
  EXPECT_EQ(hex(Release{{7}}), "07010000000700000000000000");
  EXPECT_EQ(hex(End{1, 2}), "0801000000000000000200000000000000");
  EXPECT_EQ(hex(Goodbye{}), "09");
}

TEST(Protocol, LaterVersionsMayAddTypesAndFields) {
  std::vector<std::byte> bytes = encode(a_notice());
  bytes.resize(bytes.size() + 5);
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

TEST(Path, OnlyCudaIpcAndRdmaCanBeZeroCopy) {
  const auto read = [](std::string_view description) {
    const Path path = path_from_probe(description);
    return path.transport + (path.zero_copy ? " zero-copy" : "");
  };
  EXPECT_EQ(read("rendezvous zero-copy fenced write to remote cuda_ipc/cuda"),
            "cuda_ipc zero-copy");
  EXPECT_EQ(read("rendezvous zero-copy read from remote 50% on rc_mlx5/mlx5_0:1"),
            "rdma zero-copy");
  EXPECT_EQ(read("rendezvous cuda_copy, zero-copy read from remote, frag host rc_verbs/rxe0:1"),
            "rdma");
  EXPECT_EQ(read("rendezvous zero-copy fenced write to remote tcp/lo"), "tcp");
  EXPECT_EQ(read("rendezvous fragmented copy-in copy-out sysv/memory"), "shm");
}

}  // namespace
}  // namespace headrace::protocol
