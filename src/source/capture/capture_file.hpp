#pragma once

#include <bit>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "core/bytes.hpp"
#include "core/clock.hpp"
#include "source/capture/byte_stream.hpp"

namespace headrace {

struct CaptureRecord {
  Bytes bytes;  ///< Valid until the next record is read.
  std::uint32_t wire_bytes = 0;
  std::uint16_t link_type = 0;
  Time time;
};

/// Reads pcap and pcapng, which it tells apart by their magic numbers. Headrace does not use
/// libpcap, because that refuses pcapng files whose interfaces differ in link type or snap length.
class CaptureFile {
 public:
  /// Throws InputError if the file cannot be opened.
  CaptureFile(const std::filesystem::path& path, const std::atomic<bool>* stop)
      : stream_(path, stop) {}

  /// Throws InputError if the file is not a capture. `next` calls this if nobody has yet.
  void read_header();

  /// Returns nothing at the end. A truncated or damaged file ends at the damage, with a warning.
  std::optional<CaptureRecord> next();

  [[nodiscard]] const std::string& name() const { return stream_.name(); }
  [[nodiscard]] bool would_block() const { return stream_.would_block(); }
  [[nodiscard]] std::uint64_t records() const { return records_; }
  [[nodiscard]] bool damaged() const { return damaged_; }

 private:
  struct Interface {
    std::uint16_t link_type = 0;
    std::uint32_t snap_length = 0;
    Wide ticks_per_second = 1'000'000;
    std::int64_t offset_seconds = 0;
  };
  using Damage = ByteStream::Damage;

  bool fill(std::size_t keep, std::size_t bytes);
  template <typename T>
  [[nodiscard]] T get(std::size_t at) const;
  [[nodiscard]] Bytes slice(std::size_t at, std::size_t bytes) const;
  std::optional<CaptureRecord> next_classic();
  std::optional<CaptureRecord> next_block();
  bool read_block(std::size_t have);
  void add_interface();
  [[nodiscard]] const Interface& interface(std::size_t index) const;

  ByteStream stream_;
  bool begun_ = false;
  bool damaged_ = false;
  std::vector<std::byte> block_;
  std::endian order_ = std::endian::little;
  bool classic_ = true;
  std::vector<Interface> interfaces_;
  Time latest_;
  std::uint64_t records_ = 0;
};

}  // namespace headrace
