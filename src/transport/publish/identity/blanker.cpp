#include "transport/publish/identity/blanker.hpp"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "core/units.hpp"

namespace headrace {
namespace {

// A transfer of this size is too small to be taken as a probe of the path.
constexpr std::uint64_t kBlankBytes = 512 * kKiB;

/// With all bits set, a number of any floating type is a NaN.
std::byte byte_of(Blank value) { return value == Blank::nan ? std::byte{0xff} : std::byte{}; }

template <Blank kValue>
Bytes lasting_blanks() {
  // It is never freed, as UCX may be reading it while the process exits.
  static const auto* const bytes = new std::vector<std::byte>(kBlankBytes, byte_of(kValue));
  return *bytes;
}

Bytes blanks_on_host(Blank value) {
  return value == Blank::nan ? lasting_blanks<Blank::nan>() : lasting_blanks<Blank::zero>();
}

/// Calls `use` for each piece of `range`, none of which is larger than the blank memory.
template <typename Use>
void for_each_piece(ByteRange range, Use use) {
  for (std::uint64_t done = 0; done < range.size; done += kBlankBytes)
    use(ByteRange{range.offset + done, std::min(kBlankBytes, range.size - done)});
}

}  // namespace

const std::byte* Blanker::on_device(Blank value) {
  if (!stream_) {
    device_blanks_ = Buffer::untouched(MemoryKind::device, 2 * kBlankBytes);
    gpu::copy(device_blanks_.data(), blanks_on_host(Blank::zero).data(), kBlankBytes);
    gpu::copy(device_blanks_.data() + kBlankBytes, blanks_on_host(Blank::nan).data(), kBlankBytes);
    stream_ = gpu::make_stream();
  }
  return device_blanks_.data() + (value == Blank::nan ? kBlankBytes : 0);
}

std::optional<gpu::Event> Blanker::blank(const FrameBatch& batch, Blank value, MemoryKind memory) {
  const std::byte* const blanks = memory == MemoryKind::device ? on_device(value) : nullptr;
  std::byte* start = batch.memory.data();
  const auto overwrite = [&](ByteRange piece) {
    if (blanks != nullptr)
      return gpu::copy_on(stream_.get(), start + piece.offset, blanks, piece.size);
    std::memset(start + piece.offset, std::to_integer<int>(byte_of(value)), piece.size);
  };
  for (const FrameInfo& frame : batch.frames) {
    for (const ByteRange range : frame.missing) for_each_piece(range, overwrite);
    start += frame.size;
  }
  if (blanks == nullptr) return std::nullopt;
  gpu::Event done;
  done.record(stream_.get());
  return done;
}

void send_blanks_for(UserBuffers& buffers, std::span<const ByteRange> missing, Blank value,
                     const ucx::Context& context) {
  const Bytes blanks = blanks_on_host(value);
  const ucx::Registration registration(context, blanks, MemoryKind::host);
  std::vector<UserBuffers::Segment>& segments = buffers.segments;
  for (const UserBuffers::Segment& own : std::exchange(segments, {})) {
    const std::uint64_t end = own.offset + own.bytes.size();
    std::uint64_t at = own.offset;
    const auto keep_up_to = [&](std::uint64_t offset) {
      if (offset > at)
        segments.push_back({at, own.bytes.subspan(at - own.offset, offset - at), own.registration});
    };
    for (const ByteRange range : missing) {
      const std::uint64_t low = std::max(range.offset, at);
      const std::uint64_t high = std::min(range.offset + range.size, end);
      if (low >= high) continue;
      keep_up_to(low);
      for_each_piece({low, high - low}, [&](ByteRange piece) {
        segments.push_back({piece.offset, blanks.first(piece.size), registration});
      });
      at = high;
    }
    keep_up_to(end);
  }
}

}  // namespace headrace
