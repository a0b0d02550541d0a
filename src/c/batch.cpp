#include <utility>

#include "c/arguments.hpp"
#include "c/handles.hpp"
#include "c/status.hpp"
#include "core/compressed_frame.hpp"
#include "core/stream_event.hpp"

using namespace headrace;

headrace_batch_handle::headrace_batch_handle(const Offer& offered, MemoryKind kind)
    : offer(offered), memory(kind) {
  for (const std::string& name : offer.stream->fields) field_names.push_back(name.c_str());
}

headrace_batch_handle::headrace_batch_handle(Batch received)
    : headrace_batch_handle(
          {received.frames(), received.size_bytes(), received.relay(), &received.stream()},
          received.memory()) {
  if (offer.stream->varies) {
    std::uint64_t start = 0;
    for (const FrameInfo& frame : offer.frames)
      starts.push_back(std::exchange(start, start + frame.size));
  }
  batch = std::move(received);
}

const std::byte* headrace_batch_handle::address(std::size_t frame, std::uint64_t offset) const {
  if (!batch || batch->data() == nullptr) return nullptr;
  // Batch::frame would add up the sizes of all earlier frames at each call.
  return batch->data() + offset + (starts.empty() ? frame * offer.frames[0].size : starts[frame]);
}

namespace {

static_assert(sizeof(headrace_range) == sizeof(ByteRange) &&
              offsetof(headrace_range, size) == offsetof(ByteRange, size));

const FrameInfo& frame_of(const headrace_batch_handle* batch, std::size_t index) {
  const std::span<const FrameInfo> frames = c::required(batch, "batch").offer.frames;
  c::check_index(index, frames.size(), "frame");
  return frames[index];
}

template <typename Handle>
auto& received_batch(Handle* batch) {
  auto& held = c::required(batch, "batch").batch;
  if (!held) reject("this batch has only been offered; wait until you have received it");
  return *held;
}

}  // namespace

Identity headrace_batch_handle::identity() const { return Identity(received_batch(this)); }

headrace_status headrace_batch_describe(const headrace_batch_handle* batch,
                                        headrace_batch_info* info, size_t size) {
  return c::guard([&] {
    const Offer& offer = c::required(batch, "batch").offer;
    const StreamInfo& stream = *offer.stream;
    c::write_info<headrace_batch_info>(
        {.frames = c::view_of(batch->address(0), stream.dtype, stream.shape, batch->memory),
         .frame_count = offer.frames.size(),
         .bytes = offer.size_bytes,
         .relay = offer.relay,
         .relay_id = batch->batch ? batch->batch->relay_id() : 0,
         .field_names = batch->field_names.data(),
         .field_count = static_cast<std::uint32_t>(batch->field_names.size()),
         .varies = stream.varies,
         .sparse = stream.sparse,
         .marks_invalid = stream.marks_invalid},
        info, size);
  });
}

headrace_status headrace_batch_frame(const headrace_batch_handle* batch, size_t frame,
                                     headrace_frame_info* info, size_t size) {
  return c::guard([&] {
    const FrameInfo& one = frame_of(batch, frame);
    // It views the whole of a std::string, so a null byte follows it.
    const std::string_view meta =
        batch->batch ? batch->batch->meta(frame) : batch->offer.meta(frame);
    c::write_info<headrace_frame_info>(
        {.id = one.id,
         .received_ns = one.received.time_since_epoch().count(),
         .data = batch->address(frame),
         .bytes = one.size,
         .missing = reinterpret_cast<const headrace_range*>(one.missing.data()),
         .missing_count = one.missing.size(),
         .fields = one.fields.data(),
         .meta = meta.empty() ? "" : meta.data(),
         .restarts = one.restarts,
         .part_count =
             static_cast<std::uint32_t>(batch->offer.stream->varies ? one.parts.size() : 1)},
        info, size);
  });
}

headrace_status headrace_batch_part(const headrace_batch_handle* batch, size_t frame, size_t part,
                                    headrace_array* array) {
  return c::guard([&] {
    const std::vector<Part>& parts = frame_of(batch, frame).parts;
    const StreamInfo& stream = *batch->offer.stream;
    c::check_index(part, stream.varies ? parts.size() : 1, "part");
    c::required(array, "array") =
        stream.varies
            ? c::view_of(batch->address(frame, parts[part].offset), parts[part].type.dtype,
                         parts[part].type.shape, batch->memory)
            : c::view_of(batch->address(frame), stream.dtype, stream.shape, batch->memory);
  });
}

headrace_status headrace_batch_acquisition(const headrace_batch_handle* batch,
                                           headrace_event* start, size_t size) {
  return c::guard([&] {
    c::write_info<headrace_event>({}, start, size);
    if (const auto event = received_batch(batch).acquisition()) c::write_event(*event, start, size);
  });
}

headrace_status headrace_batch_stages(const headrace_batch_handle* batch, char** json) {
  return c::guard([&] {
    char*& text = c::result(json, "json");
    text = c::allocated_text(stages_as_json(c::required(batch, "batch").offer.stream->stages));
  });
}

headrace_status headrace_batch_compressed(const headrace_batch_handle* batch, int* compressed) {
  return c::guard([&] {
    c::required(compressed, "compressed") =
        is_compressed(*c::required(batch, "batch").offer.stream);
  });
}

headrace_status headrace_batch_decompress(const headrace_batch_handle* batch, size_t first,
                                          void* to, size_t bytes) {
  return c::guard([&] {
    received_batch(batch).decompress({&c::required(static_cast<std::byte*>(to), "to"), bytes},
                                     first);
  });
}

headrace_status headrace_batch_reply(const headrace_batch_handle* batch, size_t frame,
                                     const headrace_array* parts, size_t count, const char* meta,
                                     int64_t timeout_ns) {
  return c::guard([&] {
    const bool sent = received_batch(batch).try_reply(c::arrays_of(parts, count), c::text_of(meta),
                                                      frame, c::timeout_of(timeout_ns));
    return sent ? HEADRACE_OK : HEADRACE_TIMEOUT;
  });
}

void headrace_batch_release(headrace_batch_handle* batch) { delete batch; }

headrace_status headrace_batch_release_after(headrace_batch_handle* batch, CUstream_st* stream) {
  return c::guard([&] {
    received_batch(batch).release_after(stream);
    delete batch;
  });
}
