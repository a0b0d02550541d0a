#include "source/capture/capture_file.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::uint32_t kMicrosecondMagic = 0xa1b2c3d4;
constexpr std::uint32_t kNanosecondMagic = 0xa1b23c4d;
constexpr std::uint32_t kByteOrderMagic = 0x1a2b3c4d;

constexpr std::uint32_t kSectionBlock = 0x0a0d0d0a;
constexpr std::uint32_t kInterfaceBlock = 1;
constexpr std::uint32_t kObsoletePacketBlock = 2;
constexpr std::uint32_t kSimplePacketBlock = 3;
constexpr std::uint32_t kEnhancedPacketBlock = 6;
constexpr std::uint16_t kResolutionOption = 9;
constexpr std::uint16_t kOffsetOption = 14;

constexpr std::size_t kLongestBlock = 16 * kMiB;

Time time_of(Wide ticks, Wide ticks_per_second, Wide offset_seconds = 0) {
  constexpr Wide kBillion = 1'000'000'000;
  constexpr Wide kLatest = Wide{1} << 62U;  // This leaves headroom for adding timeouts.
  return Time(Duration(static_cast<std::int64_t>(std::clamp<Wide>(
      ticks * kBillion / ticks_per_second + offset_seconds * kBillion, 0, kLatest))));
}

}  // namespace

template <typename T>
T CaptureFile::get(std::size_t at) const {
  return load<T>(slice(at, sizeof(T)).data(), order_);
}

Bytes CaptureFile::slice(std::size_t at, std::size_t bytes) const {
  if (at + bytes > block_.size()) throw Damage{"is damaged (a block is shorter than its content)"};
  return Bytes(block_).subspan(at, bytes);
}

/// Keeps the first `keep` bytes of the block, and reads until it has `bytes`. Returns false at a
/// clean end of the file.
bool CaptureFile::fill(std::size_t keep, std::size_t bytes) {
  if (bytes > kLongestBlock || bytes < keep) throw Damage{"is damaged (a length is impossible)"};
  block_.resize(bytes);
  const std::size_t got = stream_.read(std::span(block_).subspan(keep));
  if (keep + got == 0) return false;
  if (keep + got < bytes) throw Damage{"is truncated: it was cut in mid-packet"};
  return true;
}

void CaptureFile::read_header() {
  begun_ = true;
  try {
    if (!fill(0, 4)) {
      if (stream_.stopped()) return;
      reject("{} is empty, not a pcap or pcapng file", name());
    }
    if (get<std::uint32_t>(0) == kSectionBlock) {
      classic_ = false;
      read_block(4);
      return;
    }
    for (const std::endian order : {std::endian::little, std::endian::big}) {
      order_ = order;
      const auto magic = get<std::uint32_t>(0);
      if (magic != kMicrosecondMagic && magic != kNanosecondMagic) continue;
      fill(4, 24);
      // The upper half of the link type's word describes checksums.
      interfaces_.push_back({static_cast<std::uint16_t>(get<std::uint32_t>(20)), 0,
                             magic == kNanosecondMagic ? 1'000'000'000 : 1'000'000});
      return;
    }
  } catch (const Damage&) {
    reject("{} has no whole pcap or pcapng header", name());
  }
  reject("{} is not a pcap or pcapng file; record one with `tcpdump -w`", name());
}

std::optional<CaptureRecord> CaptureFile::next() {
  if (!begun_) read_header();
  if (damaged_) return std::nullopt;
  try {
    auto record = classic_ ? next_classic() : next_block();
    if (record) ++records_;
    return record;
  } catch (const Damage& damage) {
    if (stream_.stopped()) return std::nullopt;
    log::warn("{} {}; its first {} packets were read", name(), damage.what, format_count(records_));
    damaged_ = true;
    return std::nullopt;
  }
}

std::optional<CaptureRecord> CaptureFile::next_classic() {
  constexpr std::size_t kHeader = 16;
  if (!fill(0, kHeader)) return std::nullopt;
  const auto captured = get<std::uint32_t>(8);
  fill(kHeader, kHeader + captured);
  const Interface& only = interfaces_.front();
  const Wide ticks = get<std::uint32_t>(0) * only.ticks_per_second + get<std::uint32_t>(4);
  return CaptureRecord{slice(kHeader, captured), get<std::uint32_t>(12), only.link_type,
                       time_of(ticks, only.ticks_per_second)};
}

bool CaptureFile::read_block(std::size_t have) {
  constexpr std::size_t kShortest = 12;
  if (!fill(have, kShortest)) return false;
  if (get<std::uint32_t>(0) == kSectionBlock) {
    order_ =
        load<std::uint32_t>(&block_[8]) == kByteOrderMagic ? std::endian::little : std::endian::big;
    interfaces_.clear();
  }
  const auto length = get<std::uint32_t>(4);
  fill(kShortest, length);
  if (get<std::uint32_t>(length - 4) != length)
    throw Damage{"is damaged (a block's lengths differ)"};
  block_.resize(length - 4);
  return true;
}

void CaptureFile::add_interface() {
  Interface added{get<std::uint16_t>(8), get<std::uint32_t>(12)};
  for (std::size_t at = 16; at + 4 <= block_.size();
       at += 4 + round_up<std::size_t>(get<std::uint16_t>(at + 2), 4)) {
    if (get<std::uint16_t>(at) == kOffsetOption) added.offset_seconds = get<std::int64_t>(at + 4);
    if (get<std::uint16_t>(at) != kResolutionOption) continue;
    const unsigned resolution = get<std::uint8_t>(at + 4);
    added.ticks_per_second = 1;
    for (unsigned i = 0; i < (resolution & 0x7fU) && added.ticks_per_second >> 100U == 0; ++i) {
      added.ticks_per_second *= (resolution & 0x80U) != 0 ? 2 : 10;
    }
  }
  interfaces_.push_back(added);
}

const CaptureFile::Interface& CaptureFile::interface(std::size_t index) const {
  if (index >= interfaces_.size()) throw Damage{"is damaged (a packet's interface is unknown)"};
  return interfaces_[index];
}

std::optional<CaptureRecord> CaptureFile::next_block() {
  while (read_block(0)) {
    const auto type = get<std::uint32_t>(0);
    if (type == kInterfaceBlock) add_interface();
    if (type == kSimplePacketBlock) {
      const Interface& first = interface(0);
      const auto wire = get<std::uint32_t>(8);
      const std::size_t captured =
          first.snap_length == 0 ? wire : std::min(wire, first.snap_length);
      // A simple packet block has no timestamp, so it takes that of the packet before.
      return CaptureRecord{slice(12, captured), wire, first.link_type, latest_};
    }
    if (type == kEnhancedPacketBlock || type == kObsoletePacketBlock) {
      const Interface& on =
          interface(type == kEnhancedPacketBlock ? get<std::uint32_t>(8) : get<std::uint16_t>(8));
      latest_ = time_of(Wide{get<std::uint32_t>(12)} << 32U | get<std::uint32_t>(16),
                        on.ticks_per_second, on.offset_seconds);
      return CaptureRecord{slice(28, get<std::uint32_t>(20)), get<std::uint32_t>(24), on.link_type,
                           latest_};
    }
  }
  return std::nullopt;
}

}  // namespace headrace
