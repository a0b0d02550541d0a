#include "record/recording.hpp"

#include <algorithm>
#include <utility>

#include "compute/element.hpp"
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
  return {options.path, options.overwrite};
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
  if (std::error_code ignored; !overwrite && std::filesystem::exists(path, ignored)) {
    reject("{} exists; choose another name, or add --force to overwrite it", path.string());
  }
  check_writable(path);
  OutputFile::check_unused(path);
  if (format.check != nullptr) format.check(*this);
}

std::unique_ptr<Recording> Recording::create(const SaveOptions& options, const StreamInfo& stream,
                                             const std::optional<StreamOrigin>& origin) {
  return format_of(options.path).create(options, {stream, origin});
}

std::unique_ptr<Recording> Recording::recreate(std::unique_ptr<Recording> empty,
                                               const RecordedStream& stream) {
  empty->file_.check_linked();
  const SaveOptions options{empty->path(), true};
  empty.reset();
  return create(options, stream.info, stream.origin);
}

Recording::Recording(const SaveOptions& options, RecordedStream described)
    : described_(std::move(described)), file_(checked_output(options)) {}

void Recording::append(const std::byte* data, const RecordedBatch& batch, MemoryKind memory) {
  const TraceRange range("save");
  failed_ = true;
  file_.check_linked();
  const std::size_t bytes = FrameSpan(batch.frames).bytes();
  if (memory == MemoryKind::device && bytes > 0) {
    fetched_.resize(std::max(fetched_.size(), bytes));
    gpu::copy(fetched_.data(), data, bytes);
    data = fetched_.data();
  }
  write(data, batch);
  failed_ = false;
}

void Recording::end(std::span<const std::uint64_t> gaps) {
  if (!failed_ && std::ranges::any_of(gaps, std::identity())) write_end(gaps);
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
