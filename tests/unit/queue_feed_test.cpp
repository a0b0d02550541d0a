// Runs packets that are split or in device memory, as DAQIRI's raw engines deliver them, or in
// several pieces, as AF_XDP does, through a QueueFeed and the engine.
#include "source/packet/queue_feed.hpp"

#include <thread>

#include "engine/engine.hpp"
#include "engine/receive_thread.hpp"
#include "support.hpp"

namespace headrace {
namespace {

constexpr std::size_t kQueuedHeader = 6;
constexpr std::size_t kQueuedPayload = 3000;
constexpr std::size_t kQueuedPackets = 8;
constexpr std::uint32_t kQueuedFrameBytes = kQueuedPackets * kQueuedPayload;
constexpr std::size_t kQueuedFrames = 120;

struct Nic {
  bool on_gpu;
  MemoryKind first;
  MemoryKind second;
  std::size_t split;  ///< The bytes in the first segment, or 0 for no split.
  Residence expected;
  std::size_t piece = 0;  ///< If it is not 0, packets come in pieces of this size.

  friend std::ostream& operator<<(std::ostream& out, const Nic& nic) {
    return out << (nic.on_gpu ? "gpu " : "cpu ") << name_of(nic.first) << " " << nic.split << " "
               << name_of(nic.second) << " " << nic.piece;
  }
};

void put(MemoryKind kind, std::byte* to, Bytes bytes) {
  if (kind == MemoryKind::device) return gpu::copy(to, bytes.data(), bytes.size());
  std::ranges::copy(bytes, to);
}

/// A queue with few buffers, which overwrites each one as soon as it is returned.
class TestQueue final : public PacketQueue {
 public:
  static constexpr std::size_t kBuffers = 64;
  static constexpr std::size_t kBurst = 16;
  static constexpr std::size_t kStride = 4096;

  TestQueue(const Nic& nic, std::vector<std::vector<std::byte>> frames)
      : nic_(nic),
        frames_(std::move(frames)),
        traits_{.name = "test", .memory = {nic.first, nic.second}, .buffers = kBuffers},
        regions_{Buffer(nic.first, kBuffers * kStride), Buffer(nic.second, kBuffers * kStride)} {}

  [[nodiscard]] const Traits& traits() const override { return traits_; }
  void open() override {}
  void wait(Duration /*timeout*/) override { std::this_thread::sleep_for(100us); }
  Drops new_drops() override { return {}; }
  [[nodiscard]] bool all_back() const { return returned_ == frames_.size(); }

  Loan take(std::vector<QueuedPacket>& packets) override {
    const std::size_t count = std::min(kBurst, frames_.size() - next_);
    // The queue stays below the feed's limit, at which the feed would shed packets.
    if (count == 0 || next_ + count - returned_ >= kBuffers) return {};
    const std::size_t start = next_ % kBuffers * kStride;
    for (std::size_t at = start; packets.size() < count; at += kStride) {
      const Bytes frame = frames_[next_++];
      if (nic_.piece != 0) {
        packets.push_back(in_pieces(frame, at));
        continue;
      }
      const std::size_t cut = nic_.split == 0 ? frame.size() : std::min(nic_.split, frame.size());
      put(nic_.first, regions_[0].data() + at, frame.first(cut));
      put(nic_.second, regions_[1].data() + at, frame.subspan(cut));
      packets.push_back({{Bytes(regions_[0].data() + at, cut),
                          Bytes(regions_[1].data() + at, frame.size() - cut)}});
    }
    return {{this,
             [this, start, count](void*) {
               const std::vector<std::byte> rubbish(count * kStride, std::byte{0xee});
               for (const Buffer& region : regions_)
                 put(region.kind(), region.data() + start, rubbish);
               returned_ += count;
             }},
            count};
  }

 private:
  /// The pieces lie in the buffer from its end backwards, with gaps between them.
  QueuedPacket in_pieces(Bytes frame, std::size_t buffer_at) {
    std::vector<Bytes>& pieces = pieces_.at(buffer_at / kStride);
    pieces.clear();
    std::byte* to = regions_[0].data() + buffer_at + kStride;
    for (std::size_t done = 0; done < frame.size(); done += nic_.piece) {
      const Bytes piece = frame.subspan(done, std::min(nic_.piece, frame.size() - done));
      to -= piece.size() + 7;
      std::ranges::copy(piece, to);
      pieces.emplace_back(to, piece.size());
    }
    return {.segments = {pieces.front()}, .later_pieces = std::span(pieces).subspan(1)};
  }

  Nic nic_;
  std::vector<std::vector<std::byte>> frames_;
  Traits traits_;
  std::array<Buffer, 2> regions_;
  std::array<std::vector<Bytes>, kBuffers> pieces_;
  std::size_t next_ = 0;
  std::atomic<std::size_t> returned_{0};
};

/// Wraps the part of a datagram that starts at `offset` in Ethernet and IPv4 headers.
std::vector<std::byte> ip_frame(Bytes part, std::size_t offset = 0, bool more = false) {
  std::vector<std::byte> frame(34 + part.size());
  store_big(&frame[12], kIpv4Type);
  store_big<std::uint16_t>(&frame[14], 0x4500);
  store_big(&frame[16], static_cast<std::uint16_t>(20 + part.size()));
  store_big(&frame[20], static_cast<std::uint16_t>(offset / 8 | (more ? 0x2000U : 0)));
  store_big(&frame[23], kUdpProtocol);
  std::ranges::copy(part, &frame[34]);
  return frame;
}

/// The stream has a jump in its ids, which makes the assembler keep copies. It also has a
/// fragmented datagram and a frame of other traffic.
std::vector<std::vector<std::byte>> frames_on_wire(Bytes content) {
  std::vector<std::vector<std::byte>> frames;
  for (std::size_t number = 0; number < kQueuedFrames * kQueuedPackets; ++number) {
    std::vector<std::byte> udp(kUdpHeaderBytes + kQueuedHeader + kQueuedPayload);
    const std::size_t frame = number / kQueuedPackets;
    store_big<std::uint16_t>(&udp[2], 5000);
    store_big(&udp[4], static_cast<std::uint16_t>(udp.size()));
    store_big(&udp[8], static_cast<std::uint32_t>(frame < 60 ? frame : frame + 1000));
    store_big(&udp[12], static_cast<std::uint16_t>(number % kQueuedPackets));
    std::ranges::copy(content.subspan(number * kQueuedPayload, kQueuedPayload), &udp[14]);
    if (number == 100) {
      frames.push_back(ip_frame(Bytes(udp).subspan(1480), 1480));
      frames.push_back(ip_frame(Bytes(udp).first(1480), 0, true));
      frames.emplace_back(20);
    } else {
      frames.push_back(ip_frame(udp));
    }
  }
  return frames;
}

Layout queued_layout() {
  LayoutSpec spec;
  spec.add(Field::of_type("frame", 0, "u32be"));
  spec.add(Field::of_type("packet", 4, "u16be"));
  spec.id = Expression::parse("frame", spec.fields);
  spec.position = Expression::parse("packet * 3000", spec.fields);
  spec.payload_at = Expression(kQueuedHeader);
  return {spec, kQueuedFrameBytes};
}

class QueuedPackets : public testing::TestWithParam<Nic> {
 protected:
  void SetUp() override {
    if (const std::string why = GetParam().on_gpu ? test::why_no_gpu() : ""; !why.empty())
      GTEST_SKIP() << why;
    test::Random(1).fill(content_);
  }

  [[nodiscard]] static MemoryKind ring_memory() {
    return GetParam().on_gpu ? MemoryKind::pinned : MemoryKind::host;
  }

  std::unique_ptr<QueueFeed> make_feed() {
    auto queue = std::make_unique<TestQueue>(GetParam(), frames_on_wire(content_));
    queue_ = queue.get();
    return std::make_unique<QueueFeed>(
        std::move(queue),
        QueueFeed::Options{.max_bytes_read = kQueuedHeader,
                           .earliest_payload = kQueuedHeader,
                           .memory = ring_memory(),
                           .gather = GetParam().on_gpu ? make_cuda_gather(0) : Gather()});
  }

  std::vector<std::byte> content_ = std::vector<std::byte>(kQueuedFrames * kQueuedFrameBytes);
  TestQueue* queue_ = nullptr;
};

TEST_P(QueuedPackets, AreCopiedOnlyWhereTheBackEndCannotReadThem) {
  const auto feed = make_feed();
  Burst burst;
  ASSERT_TRUE(feed->has_room() && feed->read(burst));
  ASSERT_EQ(burst.datagrams.size(), TestQueue::kBurst);
  EXPECT_EQ(burst.datagrams.back().residence, GetParam().expected);
}

TEST_P(QueuedPackets, ArePlacedBeforeTheirBuffersGoBack) {
  const Layout layout = queued_layout();
  AssemblyRules rules{
      .numbering = layout.numbering(), .frame_bytes = kQueuedFrameBytes, .timeout = 60s};
  rules.slots = rules.min_slots();
  const BackendSpec spec{kQueuedFrameBytes, rules.slots, Transform::of(DType::uint8, false, {})};
  FramePool pool(Buffer(ring_memory(), 4 * kMiB));
  Doorbell doorbell;
  std::deque<Lane> lanes;
  Lane& lane = lanes.emplace_back(make_feed(), Parser(layout), 0, doorbell);
  std::vector<std::byte> assembled;
  const Chain chain{{DType::uint8, {kQueuedFrameBytes}}};
  const auto keep = [&](const SharedBatch& batch) {
    assembled.insert(assembled.end(), batch->memory.data(),
                     batch->memory.data() + batch->frames.size() * kQueuedFrameBytes);
  };
  WorkScheduler scheduler(
      {rules.slots, {1ms}, {chain, false, 4, {}, pool, keep}},
      GetParam().on_gpu ? make_cuda_backend(spec, gpu::open(0)) : make_cpu_backend(spec));
  Engine engine(rules, lanes, scheduler, doorbell);
  ReceiveThread receiving({&lane}, 0);
  bool all_back = false;
  NamedThread stopper("stopper", [&] {
    for (const Time deadline = now() + 60s; !all_back && now() < deadline;
         all_back = queue_->all_back())
      std::this_thread::sleep_for(1ms);
    lane.feed().stop();
  });
  engine.run();
  stopper.join();
  receiving.join();
  EXPECT_TRUE(all_back);
  EXPECT_EQ(lane.counters().packets.received, kQueuedFrames * kQueuedPackets);
  EXPECT_TRUE(assembled == content_);
}

INSTANTIATE_TEST_SUITE_P(
    Memories, QueuedPackets,
    testing::Values(Nic{false, MemoryKind::host, MemoryKind::host, 0, Residence::external},
                    Nic{false, MemoryKind::host, MemoryKind::host, 20, Residence::external},
                    Nic{false, MemoryKind::host, MemoryKind::host, 42, Residence::external},
                    Nic{false, MemoryKind::host, MemoryKind::host, 48, Residence::external},
                    Nic{false, MemoryKind::host, MemoryKind::host, 64, Residence::ring},
                    Nic{true, MemoryKind::host, MemoryKind::host, 0, Residence::ring},
                    Nic{true, MemoryKind::pinned, MemoryKind::host, 0, Residence::external},
                    Nic{true, MemoryKind::device, MemoryKind::host, 0, Residence::device},
                    Nic{true, MemoryKind::host, MemoryKind::pinned, 48, Residence::external},
                    Nic{true, MemoryKind::host, MemoryKind::device, 42, Residence::device},
                    Nic{true, MemoryKind::host, MemoryKind::device, 48, Residence::device},
                    Nic{true, MemoryKind::host, MemoryKind::device, 64, Residence::ring},
                    Nic{true, MemoryKind::device, MemoryKind::device, 45, Residence::device}));

INSTANTIATE_TEST_SUITE_P(
    Pieces, QueuedPackets,
    testing::Values(Nic{false, MemoryKind::host, MemoryKind::host, 0, Residence::scattered, 1001},
                    Nic{false, MemoryKind::host, MemoryKind::host, 0, Residence::scattered, 512},
                    Nic{false, MemoryKind::host, MemoryKind::host, 0, Residence::external, 3500},
                    Nic{false, MemoryKind::host, MemoryKind::host, 0, Residence::ring, 45},
                    Nic{true, MemoryKind::pinned, MemoryKind::host, 0, Residence::scattered, 1001},
                    Nic{true, MemoryKind::pinned, MemoryKind::host, 0, Residence::scattered, 512},
                    Nic{true, MemoryKind::host, MemoryKind::host, 0, Residence::ring, 1001}));

}  // namespace
}  // namespace headrace
