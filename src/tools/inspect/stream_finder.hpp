#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "tools/inspect/choice.hpp"
#include "tools/inspect/survey.hpp"

namespace headrace::inspect {

/// A set of flows that differ only in ways that a source's filter cannot select, such as the
/// sender's port.
struct Channel {
  Address from;
  Address to;
  std::vector<std::uint16_t> vlans;
  std::optional<std::uint16_t> ether_type;
};

/// Groups channels into streams, and guesses each stream's layout. It decides from the first
/// packets, which it keeps, and only counts frames in the rest. A capture is therefore read once,
/// in bounded memory.
class StreamFinder {
 public:
  std::size_t index_of(const Channel& channel);
  void add(std::size_t channel, const Datagram& datagram);
  /// Returns the streams, with the busiest first.
  std::vector<Stream> finish();
  /// Call this only after `finish`.
  [[nodiscard]] std::optional<std::size_t> stream_of(std::size_t channel) const {
    return channels_[channel].stream;
  }

 private:
  struct ChannelState {
    Channel channel;
    ValueCounts<std::uint32_t> bytes_by_size;
    std::uint64_t bytes = 0;
    std::optional<std::size_t> stream;
  };
  using Members = std::vector<std::size_t>;
  struct Found {
    Members members;
    Choice choice;
    /// Counts the frames of a capture that goes on after the packets that were kept.
    std::unique_ptr<Trial> trial;
  };

  void decide();
  [[nodiscard]] std::optional<Found> find_stream(const Members& waiting) const;
  [[nodiscard]] std::vector<Members> possible_streams(const Members& waiting) const;
  [[nodiscard]] Samples samples_of(const Members& members) const;
  [[nodiscard]] PacketFilter filter_for(const Members& members) const;
  [[nodiscard]] std::vector<Address> destinations_of(const Members& members) const;

  std::vector<ChannelState> channels_;
  std::map<std::string, std::size_t> by_name_;
  std::vector<std::pair<std::size_t, Sample>> kept_;
  std::size_t kept_bytes_ = 0;
  bool decided_ = false;
  std::vector<Found> found_;
};

}  // namespace headrace::inspect
