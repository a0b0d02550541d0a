// Telling the presets by their headers, and reading a frame's size from them.
#include <fmt/ranges.h>

#include <numeric>
#include <set>

#include "core/units.hpp"
#include "presets/guess.hpp"
#include "presets/gvsp/gvsp_header.hpp"
#include "presets/rfc4175/rtp_header.hpp"
#include "presets/spead/spead_header.hpp"
#include "presets/vita49/vita_header.hpp"

namespace headrace::inspect {
namespace {

/// Those that pass, or none unless they are nearly all of the bytes.
template <typename Test>
Samples if_most(const Samples& samples, Test passes) {
  Samples passed;
  std::size_t bytes = 0;
  std::size_t all_bytes = 0;
  for (const Sample* sample : samples) {
    all_bytes += sample->size;
    if (!passes(*sample)) continue;
    passed.push_back(sample);
    bytes += sample->size;
  }
  return share(bytes, all_bytes) >= 0.8 ? passed : Samples();
}

Guess of_preset(const std::string& preset, std::string summary, std::vector<std::size_t> shape) {
  Guess guess{preset, std::move(summary), std::move(shape)};
  guess.layout.push_back({"preset: " + preset, ""});
  return guess;
}

std::optional<Guess> as_dqri(const Samples& samples) {
  const auto is_dqri = [](const Sample& sample) {
    return sample.size == 8230 && std::memcmp(sample.head.data(), "DQRI", 4) == 0;
  };
  if (if_most(samples, is_dqri).empty()) return std::nullopt;
  Guess guess = of_preset("dqri", "DQRI", {256, 256});
  guess.dtype = DType::uint16;
  guess.dtype_comment.clear();
  return guess;
}

std::optional<Guess> as_sls(const Samples& samples) {
  constexpr std::uint32_t kHeader = 48;
  constexpr unsigned kJungfrau = 3;
  constexpr std::size_t kJungfrauRow = 2048;
  const auto u16 = [](const Sample& sample, std::size_t at) {
    return load<std::uint16_t>(&sample.head[at]);
  };
  const Samples packets = if_most(samples, [&](const Sample& sample) {
    return sample.size > kHeader && sample.size % 2 == 0 && u16(sample, 46) >> 8U == 2 &&
           (u16(sample, 46) & 0xffU) <= 8 && u16(sample, 6) == 0 && u16(sample, 14) == 0 &&
           u16(sample, 34) < 256 && u16(sample, 36) < 256;
  });
  if (packets.empty()) return std::nullopt;
  Histogram<std::size_t> sizes;
  std::set<std::size_t> numbers;
  std::set<std::size_t> rows;
  std::set<std::size_t> columns;
  for (const Sample* packet : packets) {
    sizes.add(packet->size - kHeader);
    numbers.insert(u16(*packet, 12));
    rows.insert(u16(*packet, 34));
    columns.insert(u16(*packet, 36));
  }
  const std::size_t down = *rows.rbegin() - *rows.begin() + 1;
  const std::size_t across = *columns.rbegin() - *columns.begin() + 1;
  const std::size_t parts = down * across;
  const std::size_t bytes = parts * (*numbers.rbegin() - *numbers.begin() + 1) * sizes.mode();
  const bool jungfrau =
      (u16(*packets.front(), 46) & 0xffU) == kJungfrau && bytes % kJungfrauRow == 0;
  const std::size_t row = jungfrau ? kJungfrauRow : sizes.mode();
  Guess guess = of_preset("sls", jungfrau ? "SLS (Jungfrau)" : "SLS", {bytes / row, row / 2});
  guess.dtype = DType::uint16;
  guess.shape_comment =
      jungfrau ? "From the packet numbers seen." : "Guess: a row for each packet.";
  if (jungfrau) guess.dtype_comment.clear();
  if (parts > 1 && *rows.begin() + *columns.begin() == 0) {
    guess.layout.push_back({fmt::format("parts: [{}, {}]", down, across), ""});
  } else if (parts > 1) {
    guess.layout.push_back({fmt::format("position: ((row - {}) * {} + column - {}) * {} + offset",
                                        *rows.begin(), across, *columns.begin(), bytes / parts),
                            "The parts seen."});
  }
  if (*numbers.begin() != 0)
    guess.layout.push_back({fmt::format("first_packet: {}", *numbers.begin()), "The lowest seen."});
  return guess;
}

std::optional<Guess> as_gvsp(const Samples& samples) {
  std::optional<gvsp::Image> image;
  bool extended = false;
  const Samples packets = if_most(samples, [&](const Sample& sample) {
    const auto header = gvsp::Header::of(sample.head);
    if (!header || header->kind < gvsp::kLeader || header->kind > gvsp::kData) return false;
    if (!image) image = header->image(sample.head);
    extended = header->bytes == gvsp::kExtendedBytes;
    return true;
  });
  if (packets.empty() || !image || image->bytes == 0) return std::nullopt;
  Guess guess = of_preset("gvsp",
                          fmt::format("GigE Vision, {} x {} pixels of {} bits", image->width,
                                      image->height, image->bits),
                          {image->height, image->width});
  const std::size_t pixels = std::size_t{image->height} * image->width;
  if (image->bytes == 2 * pixels && image->bits == 16) {
    guess.dtype = DType::uint16;
  } else if (image->bits % 8 == 0 && image->bytes == pixels * image->bits / 8) {
    if (image->bits > 8) guess.shape.push_back(image->bits / 8);
  } else if (image->bytes % image->height == 0) {
    guess.shape.back() = image->bytes / image->height;
  } else {
    guess.shape = {image->bytes};
  }
  guess.shape_comment = "From the camera's leader.";
  if (image->bits == 8) guess.dtype_comment.clear();
  if (extended) guess.layout.push_back({"extended: true", ""});
  return guess;
}

std::optional<Guess> as_spead(const Samples& samples) {
  Histogram<std::uint64_t> sizes;
  struct Unmeasured {
    std::uint64_t end = 0;
    std::optional<spead::Header> items;
  };
  std::map<std::uint64_t, Unmeasured> unmeasured;  // Heaps that do not give their length.
  std::set<std::uint64_t> counters;
  std::set<std::uint64_t> own_items;
  const Samples packets = if_most(samples, [&](const Sample& sample) {
    const auto header = spead::Header::of(sample.head);
    if (!header) return false;
    std::map<std::uint64_t, std::uint64_t> immediates;
    for (std::size_t i = 0; i < header->count(); ++i) {
      if (const spead::Item item = (*header)[i]; item.immediate) immediates[item.id] = item.value;
    }
    counters.insert(immediates[spead::kCounter]);
    if (const std::uint64_t length = immediates[spead::kHeapLength]; length != 0) {
      const std::uint64_t size = header->data({}, length).size;
      sizes.add(size, size);
    } else {
      Unmeasured& heap = unmeasured[immediates[spead::kCounter]];
      heap.end =
          std::max(heap.end, immediates[spead::kHeapOffset] + immediates[spead::kPayloadLength]);
      if (header->data({}, spead::kAbsent).size > 0) heap.items = header;
    }
    for (const auto& [id, value] : immediates) {
      if (id > spead::kControl && own_items.size() < 8) own_items.insert(id);
    }
    return true;
  });
  for (const auto& [counter, heap] : unmeasured) {
    const std::uint64_t size = heap.items ? heap.items->data({}, heap.end).size : 0;
    sizes.add(size, size);
  }
  if (packets.empty() || sizes.mode() == 0) return std::nullopt;
  Guess guess = of_preset("spead", "SPEAD", {sizes.mode()});
  guess.shape_comment = "Guess: a frame for each heap's largest item.";
  std::uint64_t step = 0;
  Histogram<std::uint64_t> steps;
  for (auto next = std::next(counters.begin()); next != counters.end(); ++next) {
    step = std::gcd(step, *next - *std::prev(next));
    steps.add(*next - *std::prev(next));
  }
  if (steps.mode() > 1) {
    guess.layout.push_back(
        {step == steps.mode() ? fmt::format("frame_step: {}", step) : "frame_step: any",
         "As the heap counters go."});
  }
  for (const std::uint64_t id : own_items)
    guess.layout.push_back({fmt::format("# fields: {{item: {{spead_item: {:#x}}}}}", id),
                            "An item that its packets have."});
  return guess;
}

std::optional<Guess> as_vita49(const Samples& samples) {
  Histogram<std::size_t> sizes;
  std::set<std::uint32_t> streams;
  const Samples packets = if_most(samples, [&](const Sample& sample) {
    const auto header = vita::Header::of(sample.head);
    if (!header || header->type > 7 || header->packet_bytes != sample.size) return false;
    if (header->type > 1 || header->bytes + header->trailer_bytes >= sample.size) return true;
    sizes.add(sample.size - header->bytes - header->trailer_bytes);
    streams.insert(header->stream_id);
    return true;
  });
  if (packets.empty() || streams.empty() || streams.size() > kMaxPorts) return std::nullopt;
  const std::size_t each = sizes.weight(sizes.mode()) / streams.size();
  Guess guess = of_preset(
      "vita49", "VITA 49",
      {std::clamp<std::size_t>(each / 10, 1, divide_up(128 * kKiB, sizes.mode())), sizes.mode()});
  guess.shape_comment = "Guess: the stream has no frames, so any number of packets will do.";
  if (streams.size() == 1) return guess;
  guess.shape.insert(guess.shape.begin(), streams.size());
  guess.layout.push_back(
      {fmt::format("streams: [{}]", fmt::join(streams, ", ")), "Each fills a part of the frame."});
  return guess;
}

std::optional<Guess> as_rfc4175(const Samples& samples) {
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint32_t> sizes;  // By line and pixel.
  const Samples packets = if_most(samples, [&](const Sample& sample) {
    const auto header = rtp::Header::of(sample.head);
    if (!header) return false;
    std::size_t end = header->bytes;
    for (std::size_t i = 0; i < header->count(); ++i) end += (*header)[i].size;
    if (end > sample.size || end + 8 < sample.size || end == header->bytes) return false;
    for (std::size_t i = 0; i < header->count(); ++i) {
      const rtp::Segment segment = (*header)[i];
      sizes[{segment.line, segment.pixel}] = segment.size;
    }
    return true;
  });
  if (packets.empty()) return std::nullopt;
  // Where a line is in two segments, the first's bytes hold the pixels before the second.
  Histogram<std::pair<std::uint32_t, std::uint32_t>> groups;
  for (auto next = std::next(sizes.begin()); next != sizes.end(); ++next) {
    const auto& [place, size] = *std::prev(next);
    if (place.first != next->first.first || size == 0) continue;
    const std::uint32_t pixels = next->first.second - place.second;
    groups.add({size / std::gcd(size, pixels), pixels / std::gcd(size, pixels)});
  }
  const bool seen = !groups.all().empty();
  const auto [bytes, pixels] = seen ? groups.mode() : std::pair(1U, 1U);
  std::size_t line_bytes = 0;
  for (const auto& [place, size] : sizes)
    line_bytes = std::max<std::size_t>(line_bytes, place.second / pixels * bytes + size);
  Guess guess =
      of_preset("rfc4175", "RTP video (RFC 4175)", {sizes.rbegin()->first.first + 1, line_bytes});
  guess.shape_comment = "Lines, and the bytes of each.";
  guess.layout.push_back({fmt::format("pgroup: [{}, {}]", bytes, pixels),
                          seen ? "Bytes to pixels." : "Guess: no line is split, so any will do."});
  return guess;
}

}  // namespace

std::optional<Guess> recognise_preset(const Samples& samples) {
  for (const auto recognise : {as_dqri, as_spead, as_gvsp, as_rfc4175, as_vita49, as_sls}) {
    if (auto guess = recognise(samples)) return guess;
  }
  return std::nullopt;
}

}  // namespace headrace::inspect
