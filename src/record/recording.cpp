#include "record/recording.hpp"

#include <algorithm>
#include <utility>

#include "codec/bslz4.hpp"
#include "compute/element.hpp"
#include "core/compressed_frame.hpp"
#include "core/fail.hpp"
#include "core/frame_span.hpp"
#include "core/units.hpp"
#include "memory/gpu.hpp"
#include "memory/trace.hpp"
#include "record/format_table.hpp"

namespace headrace {
namespace {

OutputFile checked_output(const SaveOptions& options) {
  options.check();
  return OutputFile::unnamed(options.path, options.overwrite);
}

}  // namespace

void check_writable(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored))
    reject("{} is a folder; name a file", path.string());
  const auto folder = path.has_parent_path() ? path.parent_path() : ".";
  if (access((std::filesystem::exists(path, ignored) ? path : folder).c_str(), W_OK) != 0) {
    reject("cannot write {}: {}", path.string(), errno_text());
  }
}

int write_all_at(int file, std::uint64_t offset, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(file, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return errno;
    offset += static_cast<std::size_t>(written);
    bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
  return 0;
}

void SaveOptions::check() const {
  const RecordingFormat format = format_of(path);
  if (!overwrite && is_taken(path)) {
    throw FileExists(
        fmt::format("{} exists; choose another name{}", path.string(),
                    acquisition.file.empty() ? ", or add --force to overwrite it" : ""));
  }
  check_writable(path);
  OutputFile::check_unused(path);
  if (format.check != nullptr) format.check(*this);
}

std::unique_ptr<Recording> Recording::create(const SaveOptions& options, const StreamInfo& stream,
                                             const std::optional<StreamOrigin>& origin) {
  std::unique_ptr<Recording> recording = format_of(options.path).create(options, {stream, origin});
  recording->name_file();
  return recording;
}

std::unique_ptr<Recording> Recording::recreate(std::unique_ptr<Recording> empty,
                                               const RecordedStream& stream) {
  empty->file_.check_linked();
  const SaveOptions options{empty->path(), true};
  empty.reset();
  return create(options, stream.info, stream.origin);
}

Recording::Recording(const SaveOptions& options, RecordedStream described, bool keeps_chunks)
    : described_(std::move(described)), file_(checked_output(options)) {
  described_.metadata = overlaid(options.record.metadata, options.acquisition.metadata);
  stored_ = described_;
  // bfloat16 is widened, which cannot be done inside a chunk.
  if (is_compressed(stream()) && (!keeps_chunks || stream().dtype == DType::bfloat16))
    describe_as_plain(stored_.info);
}

void Recording::append(const std::byte* data, const RecordedBatch& batch, MemoryKind memory) {
  const BatchToRecord one{data, batch};
  append({&one, 1}, memory);
}

void Recording::append(std::span<const BatchToRecord> batches, MemoryKind memory) {
  const TraceRange range("save");
  failed_ = true;
  file_.check_linked();
  write_batches(batches, memory);
  failed_ = false;
}

void Recording::write_batches(std::span<const BatchToRecord> batches, MemoryKind memory) {
  for (const auto& [given, batch] : batches) {
    const std::byte* data = given;
    const std::size_t bytes = FrameSpan(batch.frames).bytes();
    if (memory == MemoryKind::device && bytes > 0) {
      fetched_.resize(std::max(fetched_.size(), bytes));
      gpu::copy(fetched_.data(), data, bytes);
      data = fetched_.data();
    }
    is_compressed(batch.stream) ? write_decompressed(data, batch) : write(data, batch);
  }
}

void Recording::write_decompressed(const std::byte* data, const RecordedBatch& batch) {
  StreamInfo plain = batch.stream;
  describe_as_plain(plain);
  const std::size_t each = plain.frame_bytes();
  const std::size_t at_once = std::max<std::size_t>(4 * kMiB / each, 1);
  for (std::size_t first = 0; first < batch.frames.size(); first += at_once) {
    const RecordedBatch part = batch.part(first, std::min(at_once, batch.frames.size() - first));
    std::vector<FrameInfo> frames(part.frames.begin(), part.frames.end());
    decompressed_.resize(frames.size() * each);
    for (std::size_t i = 0; i < frames.size(); ++i) {
      bslz4::decompress({data, chunk_bytes_of(frames[i])}, size_of(plain.dtype),
                        std::span(decompressed_).subspan(i * each, each));
      data += std::exchange(frames[i].size, each);
      frames[i].parts.clear();
    }
    write(decompressed_.data(), {plain, frames, part.gaps, part.meta, part.relay});
  }
}

void Recording::note(const StreamEvent& event, std::size_t relay) {
  if (std::exchange(failed_, true)) return;
  StreamEvent kept = event;
  if (!is_compressed(stream()) && ends_in_compress(kept.stages)) kept.stages.pop_back();
  write_event(kept, relay);
  failed_ = false;
}

void Recording::end(std::span<const std::uint64_t> gaps) {
  if (failed_) return;
  if (std::ranges::any_of(gaps, std::identity())) write_end(gaps);
  finish();
}

Bytes Recording::as_stored(Bytes values) {
  if (stream().dtype != DType::bfloat16) return values;
  widened_.resize(values.size() / sizeof(BFloat));
  for (std::size_t i = 0; i < widened_.size(); ++i)
    widened_[i] = static_cast<float>(BFloat{load<std::uint16_t>(&values[i * sizeof(BFloat)])});
  return std::as_bytes(std::span(widened_));
}

void Recording::fail_to_write(const std::string& cause) const {
  fail("cannot write {}: {}; its first {} frames are good", path().string(), cause,
       format_count(stored_frames_));
}

}  // namespace headrace
