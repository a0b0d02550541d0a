#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/bytes.hpp"
#include "core/fail.hpp"
#include "core/stream_event.hpp"
#include "record/locked_file.hpp"
#include "record/record_options.hpp"
#include "record/recorded_batch.hpp"
#include "record/recorded_stream.hpp"

namespace headrace {

struct SaveOptions {
  std::filesystem::path path;
  bool overwrite = false;
  RecordOptions record{};
  /// The acquisition or dump that the file is for. Its metadata is laid over that of `record`.
  AcquisitionInfo acquisition{};

  /// Throws InputError, or FileExists, unless a recording can be made there. It changes nothing.
  void check() const;
};

/// Whether the path has the extension of a recording format.
bool names_recording(const std::filesystem::path& path);
/// The extensions to suggest in a message, such as ".npy or .h5".
std::string recording_extensions();
/// Throws InputError unless a file can be written at `path`.
void check_writable(const std::filesystem::path& path);
/// Writes all the bytes at that offset. Returns 0, or errno.
int write_all_at(int file, std::uint64_t offset, Bytes bytes);

/// A file of frames. However the program stops, the file can be opened, and holds the frames of
/// every `append` that has returned. Nothing is synced, so this does not cover a power failure.
class Recording {
 public:
  /// Creates a recording in the format that the path's extension names.
  static std::unique_ptr<Recording> create(const SaveOptions& options, const StreamInfo& stream,
                                           const std::optional<StreamOrigin>& origin = {});
  /// Replaces a recording that has no frames yet by one of another stream.
  static std::unique_ptr<Recording> recreate(std::unique_ptr<Recording> empty,
                                             const RecordedStream& stream);
  virtual ~Recording() = default;

  /// Appends frames from any kind of memory. Several batches at once share the cost of a commit.
  void append(std::span<const BatchToRecord> batches, MemoryKind memory);
  void append(const std::byte* data, const RecordedBatch& batch, MemoryKind memory);
  /// Notes an event that lies between the frames so far and the next. Its `lost_before` counts from
  /// the start of the file.
  void note(const StreamEvent& event, std::size_t relay);
  /// Finishes the file, and notes how many frames each relay lost after its last one there. Nothing
  /// may follow. It does nothing if an earlier call has failed.
  void end(std::span<const std::uint64_t> gaps);

  [[nodiscard]] const std::filesystem::path& path() const { return file_.path(); }
  /// The stream as it is given, which may be compressed even if the file is not.
  [[nodiscard]] const RecordedStream& described() const { return described_; }
  /// The number of frames that a reader of the file would find.
  [[nodiscard]] std::uint64_t stored_frames() const { return stored_frames_; }
  /// Whether frames of another stream can be appended to this file.
  [[nodiscard]] virtual bool can_hold(const StreamInfo& other) const = 0;

 protected:
  /// Unless the format `keeps_chunks`, compressed frames are decompressed for it.
  Recording(const SaveOptions& options, RecordedStream described, bool keeps_chunks = false);

  /// The stream as the file holds it, with the metadata.
  [[nodiscard]] const RecordedStream& stored() const { return stored_; }
  [[nodiscard]] const StreamInfo& stream() const { return stored_.info; }
  /// The file has no name until this is called, or the format's constructor has returned.
  void name_file() { file_.publish(); }
  [[nodiscard]] const OutputFile& output() const { return file_; }
  [[nodiscard]] int file() const { return file_.get(); }
  [[nodiscard]] bool has_frames_of(const StreamInfo& other) const {
    return other.dtype == stream().dtype && other.shape == stream().shape;
  }
  [[nodiscard]] DType stored_type() const { return stored_type_of(stream().dtype); }
  /// Converts values to `stored_type`. The result is valid until the next call.
  Bytes as_stored(Bytes values);
  void count_stored(std::uint64_t frames) { stored_frames_ += frames; }
  [[noreturn]] void fail_to_write(const std::string& cause) const;
  /// Takes 0, or the errno of a write.
  void check_written(int error) const {
    if (error != 0) fail_to_write(errno_text(error));
  }
  /// Gives `write` each batch, as plain frames in host memory. A format may do better.
  virtual void write_batches(std::span<const BatchToRecord> batches, MemoryKind memory);

 private:
  /// Appends frames that are in host memory.
  virtual void write(const std::byte* data, const RecordedBatch& batch) = 0;
  /// Is called only if some gap is not 0.
  virtual void write_end(std::span<const std::uint64_t> /*gaps*/) {}
  virtual void write_event(const StreamEvent& /*event*/, std::size_t /*relay*/) {}
  /// Makes the last writes, after `write_end`.
  virtual void finish() {}
  void write_decompressed(const std::byte* data, const RecordedBatch& batch);

  RecordedStream described_;
  RecordedStream stored_;
  OutputFile file_;
  bool failed_ = false;
  std::uint64_t stored_frames_ = 0;
  std::vector<std::byte> fetched_;
  std::vector<std::byte> decompressed_;
  std::vector<float> widened_;
};

}  // namespace headrace
