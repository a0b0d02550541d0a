#include "pipeline/source_config.hpp"

#include <algorithm>

#include "source/udp_feed.hpp"

namespace headrace {
namespace {

std::optional<Address> read_sender(const Setting& source) {
  const Setting* from = source.find("from");
  return from != nullptr ? std::optional(from->as(Address::parse_host)) : std::nullopt;
}

UdpSource read_udp(const Setting& source, bool one_stream) {
  source.forbid({"path", "port", "frames", "rate", "threads"},
                "a udp source has no such key; remove it (ports go in `listen`)");
  UdpSource udp{{}, read_sender(source), {}};
  const Setting& listen = source.require("listen", "127.0.0.1:4096");
  for (const Setting& item : listen.items()) {
    const Address address = item.as(Address::parse);
    const auto same = [&](const Address& other) { return other.text() == address.text(); };
    if (address.port() != 0 && std::ranges::any_of(udp.listen, same))
      item.refuse("it is listed twice");
    udp.listen.push_back(address);
  }
  if (udp.listen.empty() || udp.listen.size() > kMaxPorts) {
    listen.refuse(fmt::format("it needs 1 to {} addresses", kMaxPorts));
  }
  if (one_stream && udp.listen.size() > 1) {
    listen.refuse("`sequence: arrival` needs one address, since several have no common order");
  }
  if (const Setting* interface = source.find("interface")) {
    if (std::ranges::none_of(udp.listen, &Address::is_multicast)) {
      interface->refuse("it is for multicast; otherwise put the interface's address in `listen`");
    }
    interface->as(interface_index);
    udp.options.interface = interface->text();
  }
  if (const Setting* buffer = source.find("socket_buffer")) {
    udp.options.socket_buffer = buffer->size(4 * kKiB, 1023 * kMiB);
  }
  if (const Setting* offload = source.find("offload")) udp.options.offload = offload->flag();
  return udp;
}

CaptureSource read_capture(const Setting& source, const std::filesystem::path& folder) {
  source.forbid({"listen", "interface", "socket_buffer", "offload", "frames", "rate", "threads"},
                "a capture source has no such key; remove it");
  const Setting& path = source.require("path", "scan.pcapng");
  CaptureSource capture{folder / path.text(), {{}, read_sender(source)}};
  // A pipe cannot be opened twice.
  if (std::error_code ignored; !std::filesystem::is_fifo(capture.path, ignored)) {
    path.blame([&] { return CaptureFile(capture.path); });
  }
  if (const Setting* ports = source.find("port")) {
    for (const Setting& port : ports->items()) {
      capture.filter.ports.push_back(static_cast<std::uint16_t>(port.count(1, 65535)));
    }
    if (capture.filter.ports.empty()) ports->refuse("it has no value; give one, or remove the key");
  }
  return capture;
}

GeneratorOptions read_generator(const Setting& source, bool one_stream) {
  source.forbid({"listen", "from", "interface", "socket_buffer", "offload", "path", "port"},
                "a generator source has no such key; remove it");
  GeneratorOptions generator;
  if (const Setting* frames = source.find("frames")) generator.frames = frames->as(parse_count);
  if (const Setting* rate = source.find("rate")) generator.rate = rate->as(parse_rate);
  generator.threads = one_stream ? 1 : std::clamp(usable_cores() / 4, 1U, 4U);
  if (const Setting* threads = source.find("threads")) {
    generator.threads = static_cast<std::uint32_t>(threads->count(1, one_stream ? 1 : kMaxPorts));
  }
  return generator;
}

}  // namespace

void read_source(const Setting& source, const std::filesystem::path& folder, Config& config) {
  source.allow({"type", "listen", "from", "interface", "socket_buffer", "offload", "path", "port",
                "frames", "rate", "threads", "ring"});
  const Numbering& numbering = config.layout->numbering();
  switch (source.require("type", "udp").choice({"udp", "capture", "generator"})) {
    case 0:
      config.source = read_udp(source, numbering.counts == Numbering::Counts::nothing);
      break;
    case 1:
      config.source = read_capture(source, folder);
      break;
    default:
      config.source = read_generator(source, !numbering.can_be_dealt());
  }
  if (const Setting* ring = source.find("ring")) {
    config.ring_bytes = ring->size(UdpFeed::kLeastRingBytes, 64 * kGiB);
  }
}

}  // namespace headrace
