#include "record/npy_file.hpp"

#include <fcntl.h>

#include <utility>

#include "compute/element.hpp"
#include "core/fail.hpp"
#include "core/frame_run.hpp"
#include "core/names.hpp"
#include "core/units.hpp"
#include "memory/gpu.hpp"

namespace headrace {
namespace {

/// What is left out is zero; what is missing is invalid, if the type can say so.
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

void SaveOptions::check() const {
  if (lower_case(path.extension().string()) != ".npy") {
    reject("cannot save to {}: this version writes only .npy files", path.string());
  }
  if (std::error_code ignored; !overwrite && std::filesystem::exists(path, ignored)) {
    reject("{} exists; choose another name, or add --force to overwrite it", path.string());
  }
  check_writable(path);
}

NpyFile::NpyFile(const SaveOptions& options, StreamInfo stream)
    : path_(options.path), stream_(std::move(stream)) {
  options.check();
  const int flags = O_WRONLY | O_CREAT | O_CLOEXEC | (options.overwrite ? O_TRUNC : O_EXCL);
  file_ = FileDescriptor(open(path_.c_str(), flags, 0666));
  if (!file_) reject("cannot create {}: {}", path_.string(), errno_text());
  const std::string empty = header(0);
  write_at(0, std::as_bytes(std::span(empty)));
  size_ = empty.size();
}

std::string NpyFile::header(std::uint64_t frames) const {
  // The count has a fixed width, so that the data never has to move. NumPy's type codes are the
  // first letters of its type names.
  const DType dtype = stream_.dtype == DType::bfloat16 ? DType::float32 : stream_.dtype;
  std::string text = fmt::format("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({:20},",
                                 name_of(dtype).front(), size_of(dtype), frames);
  for (const std::uint64_t length : stream_.shape) text += fmt::format(" {},", length);
  text += "), }";
  constexpr std::size_t kPreamble = 10;
  text.resize(round_up<std::size_t>(kPreamble + text.size() + 1, 64) - kPreamble, ' ');
  text.back() = '\n';
  return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(text.size() & 0xffU) +
         static_cast<char>(text.size() >> 8U) + text;
}

void NpyFile::write_at(std::uint64_t offset, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) {
      fail("cannot write {}: {}; its first {} frames are good", path_.string(), errno_text(),
           format_count(frames_));
    }
    offset += static_cast<std::size_t>(written);
    bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
}

void NpyFile::append(const std::byte* data, std::span<const FrameInfo> frames, MemoryKind memory) {
  const std::size_t bytes = FrameRun(frames).bytes();
  if (memory == MemoryKind::device && bytes > 0) {
    fetched_.resize(std::max(fetched_.size(), bytes));
    gpu::copy(fetched_.data(), data, bytes);
    data = fetched_.data();
  }
  if (frames.front().parts.empty()) return append_dense({data, bytes}, frames.size());
  for (const FrameInfo& frame : frames) {
    densify(data, frame, stream_, dense_);
    append_dense(dense_, 1);
    data += frame.size;
  }
}

void NpyFile::append_dense(Bytes bytes, std::size_t frames) {
  if (stream_.dtype == DType::bfloat16) {
    widened_.resize(bytes.size() / sizeof(BFloat));
    for (std::size_t i = 0; i < widened_.size(); ++i)
      widened_[i] = static_cast<float>(BFloat{load<std::uint16_t>(&bytes[i * sizeof(BFloat)])});
    bytes = std::as_bytes(std::span(widened_));
  }
  write_at(size_, bytes);
  const std::string grown = header(frames_ + frames);
  write_at(0, std::as_bytes(std::span(grown)));
  size_ += bytes.size();
  frames_ += frames;
}

}  // namespace headrace
