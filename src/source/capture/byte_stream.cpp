#include "source/capture/byte_stream.hpp"

#include <fcntl.h>
#include <isa-l/igzip_lib.h>
#include <poll.h>

#include <algorithm>

#include "core/fail.hpp"
#include "core/units.hpp"

namespace headrace {

bool is_pipe(const std::filesystem::path& path) {
  std::error_code ignored;
  return path == kStandardInput || std::filesystem::is_other(path, ignored) || path == "/dev/stdin";
}

ByteStream::ByteStream(const std::filesystem::path& path, const std::atomic<bool>* stop)
    : name_(path == kStandardInput ? "standard input" : path.string()),
      stop_(stop),
      // Without O_NONBLOCK, opening a named pipe would wait for its writer and ignore `stop`.
      file_(path == kStandardInput ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                   : open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)),
      raw_(256 * kKiB) {
  if (!file_) reject("cannot open the capture {}: {}", name_, errno_text());
  if (isatty(file_.get()) != 0)
    reject("{} is a terminal; pipe a capture in, as with `tcpdump -U -w - | headrace ...`", name_);
}

ByteStream::~ByteStream() = default;

bool ByteStream::would_block() const {
  pollfd watched{file_.get(), POLLIN, 0};
  return ready_.empty() && (!gzip_ || gzip_->avail_in == 0) && poll(&watched, 1, 0) == 0;
}

std::size_t ByteStream::read_some(std::span<std::byte> to) {
  while (true) {
    if (pollfd watched{file_.get(), POLLIN, 0}; poll(&watched, 1, 50) <= 0) {
      if (stopped()) return 0;
      continue;
    }
    const ssize_t got = ::read(file_.get(), to.data(), to.size());
    if (got >= 0) return static_cast<std::size_t>(got);
    if (errno != EINTR && errno != EAGAIN) reject("cannot read {}: {}", name_, errno_text());
  }
}

void ByteStream::detect_compression() {
  std::size_t have = 0;
  for (std::size_t got = 1; have < 4 && got > 0; have += got)
    got = read_some(std::span(raw_).subspan(have));
  ready_ = Bytes(raw_).first(have);
  const auto magic = load_big<std::uint32_t>(raw_.data());
  const char* tool = nullptr;
  if (magic == 0x28b52ffd) tool = "zstd";
  if (magic == 0xfd377a58) tool = "xz";
  if (magic == 0x04224d18) tool = "lz4";
  if (magic >> 8U == 0x425a68) tool = "bzip2";
  if (tool != nullptr) {
    reject("{0} is packed with {1}; unpack it, or give `-` as the path and pipe in `{1} -dc FILE`",
           name_, tool);
  }
  if (magic >> 16U != 0x1f8b) return;
  inflated_.resize(raw_.size());
  gzip_ = std::make_unique<inflate_state>();
  isal_inflate_init(gzip_.get());
  gzip_->crc_flag = ISAL_GZIP;
  gzip_->next_in = reinterpret_cast<std::uint8_t*>(raw_.data());
  gzip_->avail_in = static_cast<std::uint32_t>(std::exchange(ready_, {}).size());
}

Bytes ByteStream::inflate() {
  inflate_state& state = *gzip_;
  while (true) {
    state.next_out = reinterpret_cast<std::uint8_t*>(inflated_.data());
    state.avail_out = static_cast<std::uint32_t>(inflated_.size());
    // Another gzip member may follow, as when files were joined with `cat`.
    if (state.block_state == ISAL_BLOCK_FINISH && state.avail_in > 0) {
      if (*state.next_in == 0) return {};  // Zeros are only padding.
      isal_inflate_reset(&state);
      state.crc_flag = ISAL_GZIP;
    }
    if (state.block_state != ISAL_BLOCK_FINISH && isal_inflate(&state) < 0)
      throw Damage{"is damaged (gzip's check fails, so earlier packets may be wrong too)"};
    if (state.avail_out < inflated_.size())
      return Bytes(inflated_).first(inflated_.size() - state.avail_out);
    if (state.avail_in > 0) continue;
    state.next_in = reinterpret_cast<std::uint8_t*>(raw_.data());
    state.avail_in = static_cast<std::uint32_t>(read_some(raw_));
    if (state.avail_in > 0) continue;
    if (state.block_state == ISAL_BLOCK_FINISH) return {};
    throw Damage{"is truncated: its gzip stream has no end"};
  }
}

std::size_t ByteStream::read(std::span<std::byte> to) {
  if (!std::exchange(begun_, true)) detect_compression();
  std::size_t done = 0;
  while (done < to.size()) {
    if (ready_.empty()) ready_ = gzip_ ? inflate() : Bytes(raw_).first(read_some(raw_));
    if (ready_.empty()) break;
    const std::size_t bytes = std::min(ready_.size(), to.size() - done);
    std::memcpy(&to[done], ready_.data(), bytes);
    ready_ = ready_.subspan(bytes);
    done += bytes;
  }
  return done;
}

}  // namespace headrace
