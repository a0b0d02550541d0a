#include "record/npy/sidecar.hpp"

#include <fmt/ranges.h>
#include <isa-l/crc.h>

#include <fstream>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "record/metadata_file.hpp"

namespace headrace {
namespace {

bool is_sidecar(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  if (std::filesystem::is_empty(path, ignored)) return true;
  std::string start(std::size_t{1} << 20U, '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  if (start.starts_with(R"({"stream":{"dtype":)")) return true;
  return start.starts_with(R"({"id":)") && start.find(R"(,"crc32":)") != std::string::npos;
}

bool is_device_or_pipe(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_other(path, ignored);
}

/// A script that deletes its .npy file between runs knows nothing of the sidecar that it leaves.
/// A request to the control server, however, may overwrite nothing.
bool may_replace_sidecar(const SaveOptions& array) {
  const std::filesystem::path path = Sidecar::path_for(array.path);
  std::error_code ignored;
  return array.overwrite || (array.acquisition.file.empty() &&
                             !std::filesystem::is_symlink(path, ignored) && is_sidecar(path));
}

}  // namespace

std::filesystem::path Sidecar::path_for(const std::filesystem::path& array) {
  return array.string() + ".jsonl";
}

void Sidecar::check(const SaveOptions& array) {
  const std::filesystem::path path = path_for(array.path);
  if (is_device_or_pipe(array.path) || !is_taken(path)) return;
  if (!may_replace_sidecar(array)) {
    throw FileExists(fmt::format("{} exists, where the metadata of {} goes; choose another name{}",
                                 path.string(), array.path.string(),
                                 array.acquisition.file.empty() ? ", or add --force" : ""));
  }
  OutputFile::check_unused(path);
}

std::optional<Sidecar> Sidecar::create(const SaveOptions& array, const RecordedStream& stream) try {
  const std::filesystem::path path = path_for(array.path);
  if (is_device_or_pipe(array.path) || is_device_or_pipe(path)) return std::nullopt;
  return Sidecar(path, may_replace_sidecar(array), stream);
} catch (const InputError& error) {
  log::warn("{}, so {} will not keep ids, times or losses", error.what(), array.path.string());
  return std::nullopt;
}

void Sidecar::add_frames(Bytes stored, std::size_t frames) {
  const std::size_t each = stored.size() / frames;
  for (std::size_t i = 0; i < frames; ++i)
    checksums_.push_back(frame_checksum(stored.subspan(i * each, each)));
}

void Sidecar::add_event(const StoredEvent& event) {
  events_ += (events_.empty() ? "" : ",") + event.json();
}

int Sidecar::write_lines(const RecordedBatch& batch) {
  file_.check_linked();
  const int error =
      append(metadata_lines(batch, size_ == 0 ? stream_ : nullptr, checksums_, events_));
  checksums_.clear();
  events_.clear();
  return error;
}

int Sidecar::write_last_gaps(std::span<const std::uint64_t> gaps) {
  return add_to_last_line(fmt::format(R"("gaps_at_end":[{}])", fmt::join(gaps, ",")));
}

int Sidecar::write_last_events() {
  return events_.empty() ? 0 : add_to_last_line(fmt::format(R"("events_at_end":[{}])", events_));
}

int Sidecar::append(std::string_view lines) {
  const int error = write_all_at(file_.get(), size_, std::as_bytes(std::span(lines)));
  if (error == 0) {
    size_ += lines.size();
  } else if (ftruncate(file_.get(), static_cast<off_t>(size_)) != 0) {
    log::debug("{} may end in a part of a line", file_.path().string());
  }
  return error;
}

int Sidecar::add_to_last_line(std::string_view entry) {
  // Without frames, a line that has only the stream keeps what was lost.
  if (const int error = size_ == 0 ? append(R"({"stream":)" + stream_->json() + "}\n") : 0)
    return error;
  // The entry is appended first, and then joined to the last line, which thus stays valid.
  constexpr std::string_view kJoint = ", ";
  const std::uint64_t closing_brace = size_ - kJoint.size();
  if (const int error = append(fmt::format("{}}}\n", entry))) return error;
  return write_all_at(file_.get(), closing_brace, std::as_bytes(std::span(kJoint)));
}

std::uint32_t frame_checksum(Bytes frame) {
  return crc32_gzip_refl(0, reinterpret_cast<const unsigned char*>(frame.data()), frame.size());
}

}  // namespace headrace
