#include "pattern/verifier.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "compute/cpu/apply.hpp"
#include "core/fail.hpp"
#include "memory/gpu.hpp"

namespace headrace {

Pattern announced_pattern(const StreamInfo& stream) {
  if (stream.test_pattern.empty()) {
    reject(
        "the relay's frames are not a test pattern (its source is a capture, it has a "
        "test_pattern.signal, or `headrace send` cannot play its layout)");
  }
  return Pattern::from_json(stream.test_pattern);
}

Verifier::Verifier(const Pattern& pattern, const Transform& transform, std::size_t frame_bytes,
                   MemoryKind memory)
    : pattern_(pattern),
      transform_(transform),
      frame_bytes_(static_cast<std::uint32_t>(frame_bytes)),
      memory_(memory) {
  const std::span cycle = expected_.bytes();
  apply(transform_, cycle.data(), cycle.data(), cycle.size());
  refuse_if_unverifiable();
  if (memory != MemoryKind::host) gpu_ = make_gpu_checker(pattern_, transform_, frame_bytes_);
}

void Verifier::refuse_if_unverifiable() const {
  if (pattern_.header_bytes > 0 &&
      pattern_.header_bytes + 3 * Pattern::kWordBytes > pattern_.payload_bytes) {
    reject("header fields fill the payloads, which leaves no room for a test pattern");
  }
  // The stages may clamp so much that two stamps come out alike.
  constexpr std::uint32_t kSamples = 4096;
  std::map<std::uint64_t, double> share;
  for (std::uint32_t i = 0; i < kSamples; ++i) {
    share[load<std::uint64_t>(expected_.at({}, i * Pattern::kWordBytes))] += 1.0 / kSamples;
  }
  double alike = 0;
  for (const auto& [word, part] : share) alike += part * part;
  if (const double odds = std::pow(alike, Pattern::kStampWords); odds > 0.01) {
    reject(
        "the relay's stages leave so little of the test pattern that a stale packet would pass "
        "{:.0f}% of the time; use a scale and an offset that clamp less",
        100 * odds);
  }
}

void Verifier::check(const std::byte* data, std::span<const FrameInfo> frames) {
  for (auto next = frames.begin(); next != frames.end();) {
    const auto end =
        gpu_ ? std::ranges::find_if_not(next, frames.end(), &FrameInfo::complete) : next;
    const std::byte* at = data + (next - frames.begin()) * frame_bytes_;
    if (end == next) {
      check_on_cpu(at, *next++);
    } else {
      gpu_->check(at, {next, end});
      next = end;
    }
  }
}

void Verifier::check_on_cpu(const std::byte* data, const FrameInfo& frame) {
  if (memory_ == MemoryKind::device) {
    fetched_.resize(frame_bytes_);
    gpu::copy(fetched_.data(), data, frame_bytes_);
    data = fetched_.data();
  }
  const Pattern::Frame content = pattern_.frame(frame.id);
  bool valid = true;
  std::uint32_t at = 0;
  for (const ByteRange& hole : frame.missing) {
    valid &= matches(data, content, at, static_cast<std::uint32_t>(hole.offset));
    at = static_cast<std::uint32_t>(hole.offset + hole.size);
    valid &=
        std::all_of(data + hole.offset, data + at, [](std::byte b) { return b == std::byte{}; });
  }
  if ((!valid || !matches(data, content, at, frame_bytes_)) && invalid_.frames++ == 0) {
    invalid_.example_id = frame.id;
  }
}

bool Verifier::matches(const std::byte* data, Pattern::Frame frame, std::uint32_t begin,
                       std::uint32_t end) const {
  while (begin < end) {
    const std::uint32_t word = begin / Pattern::kWordBytes;
    std::uint32_t until = std::min((word + 1) * Pattern::kWordBytes, end);
    if (word >= pattern_.stamp_of(word) + Pattern::kStampWords) {
      // The rest of the packet comes straight from the cycle.
      const std::uint32_t payload = pattern_.payload_bytes;
      const std::uint32_t packet_end =
          (((word + 1) * Pattern::kWordBytes - 1) / payload + 1) * payload;
      until = std::min(packet_end / Pattern::kWordBytes * Pattern::kWordBytes, end);
      if (std::memcmp(data + begin, expected_.at(frame, begin), until - begin) != 0) return false;
    } else if (!pattern_.holds_header(word)) {
      std::uint64_t wanted = pattern_.word(frame, word);
      auto* const bytes = reinterpret_cast<std::byte*>(&wanted);
      apply(transform_, bytes, bytes, Pattern::kWordBytes);
      if (std::memcmp(data + begin, bytes + begin % Pattern::kWordBytes, until - begin) != 0)
        return false;
    }
    begin = until;
  }
  return true;
}

Invalid Verifier::invalid() {
  const Invalid on_gpu = gpu_ ? gpu_->invalid() : Invalid{};
  return {invalid_.frames + on_gpu.frames, (on_gpu.frames > 0 ? on_gpu : invalid_).example_id};
}

}  // namespace headrace
