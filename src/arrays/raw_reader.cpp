#include <fstream>

#include "arrays/readers.hpp"
#include "compute/cpu/apply.hpp"

namespace headrace {

StoredArray open_raw(const std::filesystem::path& path, RawLayout layout) {
  std::error_code error;
  const std::uint64_t size = std::filesystem::file_size(path, error);
  if (error) reject("cannot read {}: {}", path.string(), error.message());
  const std::uint64_t bytes = size - std::min(size, layout.offset);
  if (bytes % size_of(layout.dtype) != 0) {
    reject(
        "the {} bytes of data in {} are not a whole number of {} values; the file is truncated, or "
        "has another `dtype`",
        bytes, path.string(), name_of(layout.dtype));
  }
  const auto read = [=] {
    std::vector<std::byte> data(bytes);
    std::ifstream file(path, std::ios::binary);
    file.seekg(static_cast<std::streamoff>(layout.offset));
    if (!file.read(reinterpret_cast<char*>(data.data()), static_cast<std::streamsize>(bytes)))
      reject("cannot read {}: {}", path.string(), errno_text());
    if (bytes > 0)
      apply(Transform::of(layout.dtype, layout.big_endian, {}), data.data(), data.data(), bytes);
    return data;
  };
  return {path.string(), {layout.dtype, {bytes / size_of(layout.dtype)}}, true, read};
}

}  // namespace headrace
