// What is in a capture.
#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "source/packet/packet_selector.hpp"
#include "tools/inspect/trial.hpp"

namespace headrace::inspect {

/// The datagrams from one address and port to another, or the frames of one other EtherType.
struct Flow {
  std::string source;
  std::string destination;
  std::optional<std::uint16_t> ether_type;
  std::vector<std::uint16_t> vlans;
  std::uint64_t datagrams = 0;
  std::uint64_t bytes = 0;
  ValueCounts<std::uint32_t> sizes;
  Time first = Time::max();
  Time last = Time::min();
  std::optional<std::size_t> stream;
};

/// The flows that fill the same frames.
struct Stream {
  /// No more than what sets it apart in this capture.
  PacketFilter filter;
  Address destination;
  Guess guess;
  Trial::Outcome outcome;
  std::uint64_t bytes = 0;
};

struct Survey {
  /// Only `ports` are looked at, unless there are none. Throws InputError.
  Survey(const std::filesystem::path& capture, const std::vector<std::uint16_t>& ports,
         const std::atomic<bool>& stop);

  std::string name;
  std::uint64_t packets = 0;
  std::uint64_t truncated = 0;
  /// Datagrams of which IP's pieces are missing.
  std::uint64_t unjoined = 0;
  /// Those of flows beyond the most that are listed.
  std::uint64_t unlisted = 0;
  bool damaged = false;
  Duration duration{};
  /// Both with the busiest first.
  std::vector<Flow> flows;
  std::vector<Stream> streams;
};

}  // namespace headrace::inspect
