#include <unistd.h>

#include <utility>

#include "core/fail.hpp"
#include "core/frame_span.hpp"
#include "core/log.hpp"
#include "record/format_table.hpp"
#include "record/npy/sidecar.hpp"
#include "record/sigmf/capture_tracker.hpp"
#include "record/sigmf/container.hpp"
#include "record/sigmf/file_names.hpp"
#include "record/sigmf/sigmf_store.hpp"

namespace headrace {
namespace sigmf {
namespace {

/// The options for the file that has the samples.
SaveOptions for_samples(SaveOptions options) {
  if (!names_archive(options.path)) options.path = of_pair(options.path, kDataExtension);
  return options;
}

StatedSignal stated_by(const SaveOptions& options) {
  return StatedSignal::of(nlohmann::ordered_json::parse(
      overlaid(options.record.metadata, options.acquisition.metadata)));
}

/// SigMF's metadata describes only the places where something changes. What each single frame has,
/// such as its arrival time, goes into the same lines as for a .npy file.
class SigmfFile final : public Recording {
 public:
  SigmfFile(const SaveOptions& options, RecordedStream described)
      : Recording(options, std::move(described)), tracker_(stored(), path().string()) {
    naming_the_file([&] {
      const std::string text = tracker_.text().with_room();
      container_ = names_archive(path()) ? make_archive(file(), path(), text)
                                         : make_pair(file(), path(), options.overwrite, text);
    });
    name_file();
    sidecar_ = Sidecar::create(options, stored());
  }
  SigmfFile(SigmfFile&&) = delete;
  ~SigmfFile() override { close(); }

  [[nodiscard]] bool can_hold(const StreamInfo& other) const override {
    return has_frames_of(other) && !other.sparse;
  }

 private:
  template <typename Work>
  void naming_the_file(const Work& work) const try {
    work();
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    fail_to_write(error.what());
  }

  /// Segments come before their samples, so that no sample is ever seen in the wrong one.
  void write(const std::byte* data, const RecordedBatch& batch) override {
    tracker_.add(batch);
    const SampleLayout& layout = tracker_.layout();
    Bytes samples = as_stored({data, FrameSpan(batch.frames).bytes()});
    if (layout.rows > 1) {
      interleaved_.resize(samples.size());
      transpose(samples, layout.rows, layout.samples, layout.step_bytes() / layout.rows,
                interleaved_.data());
      samples = interleaved_;
    }
    naming_the_file([&] {
      write_metadata();
      container_->append(samples, layout.step_bytes());
    });
    if (sidecar_) {
      sidecar_->add_frames(samples, batch.frames.size());
      check_written(sidecar_->write_lines(batch));
    }
    tracker_.text().confirm();
    count_stored(batch.frames.size());
  }

  void write_metadata() {
    const auto patches = tracker_.text().patches();
    if (!patches) return container_->replace_metadata(tracker_.text().with_room());
    for (const MetadataText::Patch& patch : *patches) container_->patch_metadata(patch);
  }

  void write_event(const StreamEvent& event, std::size_t relay) override {
    if (sidecar_) sidecar_->add_event({stored_frames(), relay, event});
    tracker_.add(event);
    naming_the_file([&] { write_metadata(); });
    tracker_.text().confirm();
  }

  void write_end(std::span<const std::uint64_t> gaps) override {
    if (sidecar_) check_written(sidecar_->write_last_gaps(gaps));
  }

  void finish() override {
    if (sidecar_) check_written(sidecar_->write_last_events());
    close();
    if (stored_frames() == 0 || tracker_.knows_rate()) return;
    log::warn(
        "{} has no sample rate, as its frames told none; give sample_rate in an acquisition's "
        "metadata, or in record.metadata if the relay writes the file",
        path().string());
  }

  /// The file is valid and has all its frames even if this fails.
  void close() noexcept try {
    const std::unique_ptr<Container> container = std::move(container_);
    if (!container) return;
    const OutputFile* const lines = sidecar_ ? &sidecar_->file() : nullptr;
    if (container->close(stored_frames() * tracker_.layout().frame_bytes(),
                         tracker_.text().finished(), lines) &&
        lines != nullptr)
      unlink(lines->path().c_str());
  } catch (const std::exception& error) {
    log::warn("{} is readable, but could not be given its final form: {}", path().string(),
              error.what());
  }

  CaptureTracker tracker_;
  std::unique_ptr<Container> container_;
  std::optional<Sidecar> sidecar_;
  std::vector<std::byte> interleaved_;
};

void check_sigmf_stream(const SaveOptions& options, const RecordedStream& stream) {
  SampleLayout::of(stream, stated_by(options), {});
}

std::unique_ptr<Recording> create_sigmf_file(const SaveOptions& options,
                                             const RecordedStream& stream) {
  // This refuses unfit frames before `--force` can destroy an old file.
  check_sigmf_stream(options, stream);
  return std::make_unique<SigmfFile>(for_samples(options), stream);
}

void check_sigmf_file(const SaveOptions& options) {
  Sidecar::check(for_samples(options));
  if (names_archive(options.path)) return;
  for (const char* extension : {kMetaExtension, kDataExtension}) {
    const std::filesystem::path path = of_pair(options.path, extension);
    if (!options.overwrite && is_taken(path)) {
      throw FileExists(fmt::format("{} exists; choose another name{}", path.string(),
                                   options.acquisition.file.empty() ? ", or add --force" : ""));
    }
    OutputFile::check_unused(path);
  }
}

}  // namespace
}  // namespace sigmf

RecordingFormat recording_formats::sigmf() {
  using namespace headrace::sigmf;
  RecordingFormat format({kArchiveExtension, kMetaExtension, kDataExtension}, create_sigmf_file);
  format.check = check_sigmf_file;
  format.check_stream = check_sigmf_stream;
  format.open = open_sigmf_store;
  return format;
}

}  // namespace headrace
