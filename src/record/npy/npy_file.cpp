#include <algorithm>
#include <utility>

#include "compute/element.hpp"
#include "core/fail.hpp"
#include "core/frame_span.hpp"
#include "core/units.hpp"
#include "record/format_table.hpp"
#include "record/npy/npy_store.hpp"
#include "record/npy/sidecar.hpp"

namespace headrace {
namespace {

/// Expands a sparse frame. Elements without a value become zero, and lost elements get the invalid
/// value, if the stream has one.
void densify(const std::byte* data, const FrameInfo& frame, const StreamInfo& stream,
             std::vector<std::byte>& dense) {
  dense.assign(ArrayType{stream.dtype, stream.shape}.size_bytes(), {});
  const std::size_t width = size_of(stream.dtype);
  with_type(stream.dtype, [&]<typename T>(T blank) {
    encode(kNan, stream.marks_invalid, blank);
    for (const ByteRange& range : frame.missing) {
      for (std::size_t at = 0; at + width <= range.size; at += width)
        std::memcpy(&dense[range.offset + at], &blank, sizeof blank);
    }
  });
  const Part& indices = frame.parts.front();
  for (std::size_t i = 0; i < indices.type.shape.front(); ++i) {
    const std::size_t at = width * load<std::uint32_t>(data + indices.offset + 4 * i);
    if (at >= dense.size()) fail("sparse frame {} has an index outside its shape", frame.id);
    std::memcpy(&dense[at], data + frame.parts.back().offset + i * width, width);
  }
}

/// One array `[frames, *shape]` in NumPy's format, and its sidecar. Sparse frames are saved as
/// dense ones.
class NpyFile final : public Recording {
 public:
  NpyFile(const SaveOptions& options, RecordedStream described);

  [[nodiscard]] bool can_hold(const StreamInfo& other) const override {
    return has_frames_of(other);
  }

 private:
  void write(const std::byte* data, const RecordedBatch& batch) override;
  void write_end(std::span<const std::uint64_t> gaps) override;
  void write_event(const StreamEvent& event, std::size_t relay) override;
  void finish() override;
  [[nodiscard]] std::string header(std::uint64_t frames) const;
  void write_dense(Bytes values, std::size_t frames);
  void write_at(std::uint64_t offset, Bytes bytes);

  std::uint64_t size_ = 0;
  std::vector<std::byte> dense_;
  std::optional<Sidecar> sidecar_;
};

NpyFile::NpyFile(const SaveOptions& options, RecordedStream described)
    : Recording(options, std::move(described)) {
  const std::string empty = header(0);
  write_at(0, std::as_bytes(std::span(empty)));
  size_ = empty.size();
  name_file();
  sidecar_ = Sidecar::create(options, stored());
}

std::string NpyFile::header(std::uint64_t frames) const {
  // The count has a fixed width, so that the data never has to move. NumPy's type codes are the
  // first letters of its type names.
  const DType dtype = stored_type();
  std::string text = fmt::format("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({:20},",
                                 name_of(dtype).front(), size_of(dtype), frames);
  for (const std::uint64_t length : stream().shape) text += fmt::format(" {},", length);
  text += "), }";
  constexpr std::size_t kPreamble = 10;
  text.resize(round_up<std::size_t>(kPreamble + text.size() + 1, 64) - kPreamble, ' ');
  text.back() = '\n';
  return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(text.size() & 0xffU) +
         static_cast<char>(text.size() >> 8U) + text;
}

void NpyFile::write_at(std::uint64_t offset, Bytes bytes) {
  check_written(write_all_at(file(), offset, bytes));
}

void NpyFile::write(const std::byte* data, const RecordedBatch& batch) {
  if (batch.frames.front().parts.empty()) {
    write_dense({data, FrameSpan(batch.frames).bytes()}, batch.frames.size());
  } else {
    for (const FrameInfo& frame : batch.frames) {
      densify(data, frame, batch.stream, dense_);
      write_dense(dense_, 1);
      data += frame.size;
    }
  }
  if (sidecar_) check_written(sidecar_->write_lines(batch));
  // The header grows last, so that every frame that a reader finds has its bytes and its line.
  const std::string grown = header(stored_frames() + batch.frames.size());
  write_at(0, std::as_bytes(std::span(grown)));
  count_stored(batch.frames.size());
}

void NpyFile::write_end(std::span<const std::uint64_t> gaps) {
  if (sidecar_) check_written(sidecar_->write_last_gaps(gaps));
}

void NpyFile::write_event(const StreamEvent& event, std::size_t relay) {
  if (sidecar_) sidecar_->add_event({stored_frames(), relay, event});
}

void NpyFile::finish() {
  if (sidecar_) check_written(sidecar_->write_last_events());
}

void NpyFile::write_dense(Bytes values, std::size_t frames) {
  const Bytes bytes = as_stored(values);
  if (sidecar_) sidecar_->add_frames(bytes, frames);
  write_at(size_, bytes);
  size_ += bytes.size();
}

std::unique_ptr<Recording> create_npy_file(const SaveOptions& options,
                                           const RecordedStream& stream) {
  return std::make_unique<NpyFile>(options, stream);
}

}  // namespace

RecordingFormat recording_formats::npy() {
  RecordingFormat format({".npy"}, create_npy_file);
  format.check = Sidecar::check;
  format.open = open_npy_store;
  return format;
}

}  // namespace headrace
