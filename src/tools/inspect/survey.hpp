// The flows and streams that `headrace inspect` finds in a capture.
#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "source/packet/packet_selector.hpp"
#include "tools/inspect/trial.hpp"

namespace headrace::inspect {

/// The datagrams from one address and port to another, or the Ethernet frames of one EtherType
/// other than IP.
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
  /// Has only the conditions that are needed to select this stream from the capture.
  PacketFilter filter;
  /// Every address and port that it is sent to, or none if it is not UDP.
  std::vector<Address> destinations;
  Guess guess;
  Trial::Outcome outcome;
  /// Why the guess is not to be trusted. It is empty if the capture bears the guess out.
  std::vector<std::string> doubts;
  std::uint64_t bytes = 0;
};

struct Survey {
  /// Reads the capture once. If `ports` is not empty, other destination ports are ignored. Throws
  /// InputError if the capture cannot be read.
  Survey(const std::filesystem::path& capture, const std::vector<std::uint16_t>& ports,
         const std::atomic<bool>& stop);

  std::string name;
  std::uint64_t packets = 0;
  std::uint64_t truncated = 0;
  /// Datagrams that lack an IP fragment.
  std::uint64_t unjoined = 0;
  /// Datagrams of flows that did not fit in the flow table.
  std::uint64_t unlisted = 0;
  bool damaged = false;
  Duration duration{};
  /// Both lists have the busiest first.
  std::vector<Flow> flows;
  std::vector<Stream> streams;
};

}  // namespace headrace::inspect
