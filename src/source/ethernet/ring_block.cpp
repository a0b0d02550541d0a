#include "source/ethernet/ring_block.hpp"

#include <linux/if_packet.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace headrace {
namespace {

/// This is virtio_net_hdr from linux/virtio_net.h, which C++ cannot include.
struct OffloadHeader {
  static constexpr std::uint8_t kMergedUdp = 5;

  std::uint8_t flags;
  std::uint8_t kind;
  std::uint16_t header_bytes;
  std::uint16_t merged_size;
  std::array<std::uint16_t, 2> checksum;
};

template <typename Header>
Header header_at(const std::byte* at) {
  Header header{};
  std::memcpy(&header, at, sizeof header);
  return header;
}

QueuedPacket describe_entry(const tpacket3_hdr& header, Bytes frame, bool has_offload_header) {
  QueuedPacket packet{{frame}, header.tp_len};
  // The ring stamps a packet itself if nothing has before, so no stamp is the time of the read.
  packet.stamp = std::chrono::seconds(header.tp_sec) + Duration(header.tp_nsec);
  if ((header.tp_status & TP_STATUS_VLAN_VALID) != 0)
    packet.stripped_vlan = header.hv1.tp_vlan_tci & 0xfffU;
  if (has_offload_header) {
    const auto offload = header_at<OffloadHeader>(frame.data() - sizeof(OffloadHeader));
    if (offload.kind == OffloadHeader::kMergedUdp) packet.merged_size = offload.merged_size;
  }
  return packet;
}

void convert_stamp(const tpacket3_hdr& header, RingStamps& stamps, Duration& stamp) {
  if ((header.tp_status & TP_STATUS_TS_RAW_HARDWARE) != 0) {
    const auto time = stamps.clock.time_of_day(stamp, stamps.bounds);
    stamps.any_wrong |= !time;
    stamp = time.value_or(stamps.bounds.earliest);
  } else if (stamps.expected) {
    stamps.clock.warn_of_no_stamp();
  }
}

}  // namespace

BadEntries read_ring_block(Bytes block, bool has_offload_header, std::vector<QueuedPacket>& packets,
                           RingStamps* stamps) {
  const tpacket_hdr_v1 contents = header_at<tpacket_block_desc>(block.data()).hdr.bh1;
  const std::size_t end = std::min<std::size_t>(contents.blk_len, block.size());
  const std::size_t headers =
      sizeof(tpacket3_hdr) + (has_offload_header ? sizeof(OffloadHeader) : 0);
  if (stamps != nullptr) {
    // The kernel notes by its own clock when it began to fill the block.
    const Duration opened = std::chrono::seconds(contents.ts_first_pkt.ts_sec) +
                            Duration(contents.ts_first_pkt.ts_nsec);
    stamps->bounds.earliest = std::max(stamps->bounds.earliest, opened);
  }
  BadEntries bad;
  std::size_t at = contents.offset_to_first_pkt;
  std::size_t left = std::min<std::size_t>(contents.num_pkts, block.size() / headers);
  for (; left > 0 && at + headers <= end; --left) {
    const auto header = header_at<tpacket3_hdr>(&block[at]);
    const std::size_t size = left == 1 ? end - at : header.tp_next_offset;
    if (size < headers || size > end - at) break;
    // The kernel clears the status when it takes an entry, and sets this bit once it has filled it.
    if ((header.tp_status & TP_STATUS_USER) == 0) {
      ++bad.unfilled;
    } else if (header.tp_mac < headers || std::size_t{header.tp_mac} + header.tp_snaplen > size) {
      ++bad.out_of_bounds;
    } else {
      packets.push_back(describe_entry(header, block.subspan(at + header.tp_mac, header.tp_snaplen),
                                       has_offload_header));
      if (stamps != nullptr) convert_stamp(header, *stamps, packets.back().stamp);
    }
    at += size;
  }
  bad.out_of_bounds += left;
  return bad;
}

}  // namespace headrace
