// Blocks of a packet ring, as kernels leave them and as they never should.
#include "source/ethernet/ring_block.hpp"

#include <linux/if_packet.h>

#include "support.hpp"

namespace headrace {
namespace {

class RingBlock : public testing::Test {
 protected:
  static constexpr std::uint32_t kEntryBytes = 200;
  static constexpr std::uint32_t kFirstAt = 48;

  RingBlock() {
    contents().offset_to_first_pkt = kFirstAt;
    contents().num_pkts = 3;
    contents().blk_len = kFirstAt + 3 * kEntryBytes;
    for (std::uint32_t i = 0; i < 3; ++i) {
      entry(i) = {.tp_next_offset = i == 2 ? 0 : kEntryBytes,
                  .tp_sec = i,
                  .tp_snaplen = 100,
                  .tp_len = 100,
                  .tp_status = TP_STATUS_USER,
                  .tp_mac = 100};
    }
  }

  tpacket_hdr_v1& contents() {
    return reinterpret_cast<tpacket_block_desc*>(block_.data())->hdr.bh1;
  }
  tpacket3_hdr& entry(std::size_t index) {
    return *reinterpret_cast<tpacket3_hdr*>(&block_[kFirstAt + index * kEntryBytes]);
  }

  /// Returns the indices of the entries that gave a packet.
  std::vector<std::int64_t> read() {
    std::vector<QueuedPacket> packets;
    bad_ = read_ring_block(block_, true, packets);
    std::vector<std::int64_t> indices;
    for (const QueuedPacket& packet : packets) {
      EXPECT_GE(packet.segments[0].data(), block_.data());
      EXPECT_LE(packet.segments[0].data() + packet.size(), block_.data() + block_.size());
      indices.push_back(packet.stamp / 1s);
    }
    return indices;
  }

  std::vector<std::byte> block_ = std::vector<std::byte>(1024);
  BadEntries bad_;
};

TEST_F(RingBlock, AnUnfilledEntryIsNotReplayed) {
  EXPECT_EQ(read(), (std::vector<std::int64_t>{0, 1, 2}));
  entry(1).tp_status = TP_STATUS_VLAN_VALID;
  EXPECT_EQ(read(), (std::vector<std::int64_t>{0, 2}));
  EXPECT_EQ(bad_.unfilled, 1);
  EXPECT_EQ(bad_.out_of_bounds, 0);
}

TEST_F(RingBlock, ANicsStampMustFitTheBlocksOpening) {
  contents().ts_first_pkt.ts_sec = 1000;
  entry(0).tp_sec = 1038;  // This one is in TAI.
  entry(1).tp_sec = 999;
  entry(2).tp_sec = 1002;  // This one is the kernel's.
  entry(0).tp_status = entry(1).tp_status = TP_STATUS_USER | TP_STATUS_TS_RAW_HARDWARE;
  NicClock clock("eth0", 37s);
  RingStamps stamps{clock, {900s, 1003s}};
  std::vector<QueuedPacket> packets;
  read_ring_block(block_, true, packets, &stamps);
  ASSERT_EQ(packets.size(), 3);
  EXPECT_EQ(packets[0].stamp, 1001s);
  EXPECT_EQ(packets[1].stamp, 1000s);
  EXPECT_EQ(packets[2].stamp, 1002s);
  EXPECT_TRUE(stamps.any_wrong);
}

TEST_F(RingBlock, APacketMustLieWithinItsEntry) {
  entry(0).tp_mac = 4;
  entry(2).tp_snaplen = 101;
  EXPECT_EQ(read(), std::vector<std::int64_t>{1});
  EXPECT_EQ(bad_.out_of_bounds, 2);
}

TEST_F(RingBlock, AnEntryMustLieWithinItsBlock) {
  contents().blk_len = ~0U;
  for (const std::uint32_t next : {0U, 1000U, ~0U}) {
    entry(1).tp_next_offset = next;
    EXPECT_EQ(read(), std::vector<std::int64_t>{0});
    EXPECT_EQ(bad_.out_of_bounds, 2);
  }
  contents().offset_to_first_pkt = 1020;
  EXPECT_TRUE(read().empty());
}

}  // namespace
}  // namespace headrace
