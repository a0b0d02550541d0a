#include "record/sigmf/container.hpp"

#include <unistd.h>

#include "core/fail.hpp"
#include "record/recording.hpp"

namespace headrace::sigmf {

void put(int file, std::uint64_t offset, Bytes bytes) {
  if (const int error = write_all_at(file, offset, bytes)) fail("{}", errno_text(error));
}

void resize(int file, std::uint64_t size) {
  if (ftruncate(file, static_cast<off_t>(size)) != 0) fail("{}", errno_text());
}

}  // namespace headrace::sigmf
