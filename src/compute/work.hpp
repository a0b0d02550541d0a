#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/fragment.hpp"
#include "core/units.hpp"

namespace headrace {

/// One submission to a back end. The back end copies the payloads, then finishes the frames, and
/// then zeroes the holes.
struct Work {
  static constexpr std::size_t kMaxPayloadCopies = 16384;
  static constexpr std::size_t kMaxFinishes = 4096;
  static constexpr std::size_t kMaxHoles = 4096;
  static constexpr std::size_t kMaxCopiedBytes = 256 * kKiB;
  /// Payloads that are further apart than this are in different spans. Packet buffers keep at least
  /// this far apart, so that no span covers two of them.
  static constexpr std::size_t kWidestGap = 64 * kKiB;
  static constexpr std::uint32_t kCopied = ~0U;

  /// Coalesced payloads are split into copies of up to this size, which suits one block of a
  /// kernel.
  static constexpr std::uint32_t kMaxCopyBytes = 8 * kKiB;
  static constexpr std::size_t kMaxCopiesPerFragment =
      2 * Fragment::kMaxCoalescedBytes / kMaxCopyBytes;

  /// Copies one payload, or several coalesced ones, into an open frame.
  struct PayloadCopy {
    const std::byte* from;
    std::uint32_t slot;
    std::uint32_t position;
    std::uint32_t size;
    std::uint32_t span;  ///< kCopied if `from` points into `copies`.
    std::uint16_t count = 1;
    std::uint16_t stride = 0;
  };
  /// A range of a packet buffer that holds payloads, and that a copy engine could fetch in one
  /// transfer.
  struct Span {
    const std::byte* begin;
    const std::byte* end;
    std::size_t payload_bytes;
    Residence residence = Residence::ring;
    std::uint16_t port = 0;
  };
  /// Copies a closed frame into its batch, applying the Transform. Several small frames may lie
  /// back to back from the start of one slot, and run on into the next slots.
  struct Finish {
    std::uint32_t slot;
    std::byte* to;
    std::uint32_t frames = 1;
  };
  /// Bytes of a finished frame to set to zero.
  struct Hole {
    std::byte* at;
    std::uint32_t size;
  };

  /// Copies frames that were assembled elsewhere into their batch, as they are.
  struct FrameCopy {
    const std::byte* from;
    std::byte* to;
    std::size_t size;
  };

  Work() { copies.reserve(kMaxCopiedBytes); }

  /// With `copy`, the fragment must be a single payload, which need not outlive the call. Without
  /// it, the fragment may be coalesced, and must stay until the work has completed.
  void place(std::uint32_t slot, const Fragment& fragment, bool copy);
  void clear();
  [[nodiscard]] bool empty() const {
    return payloads.empty() && finishes.empty() && holes.empty() && frame_copies.empty();
  }
  /// Whether one more fragment, finish or hole might not fit.
  [[nodiscard]] bool full() const {
    return payloads.size() + kMaxCopiesPerFragment > kMaxPayloadCopies ||
           finishes.size() == kMaxFinishes || holes.size() == kMaxHoles ||
           copies.size() + 0x10000 > kMaxCopiedBytes;
  }

  std::vector<PayloadCopy> payloads;
  std::vector<Span> spans;
  std::vector<Finish> finishes;
  std::vector<Hole> holes;
  std::vector<FrameCopy> frame_copies;
  std::vector<std::byte> copies;
  std::size_t placed_bytes = 0;

 private:
  std::uint32_t span_for(const Fragment& fragment);

  std::uint32_t recent_span_ = 0;
};

}  // namespace headrace
