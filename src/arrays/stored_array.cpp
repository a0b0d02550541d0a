#include "arrays/stored_array.hpp"

#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <sys/stat.h>

#include <array>
#include <fstream>

#include "arrays/readers.hpp"
#include "compute/element.hpp"
#include "core/bytes.hpp"
#include "core/names.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

enum class ArrayFormat : std::uint8_t { npy, hdf5, tiff, edf, raw };

/// Goes by the content, and then by the extension, so that a damaged file is not taken for a raw
/// one. TIFF and EDF go by the extension alone, since raw values may begin as those formats do.
ArrayFormat format_of(const std::filesystem::path& path) {
  if (std::error_code error; !std::filesystem::is_regular_file(path, error))
    reject("cannot read {}: {}", path.string(), error ? error.message() : "it is not a file");
  std::ifstream file(path, std::ios::binary);
  if (!file) reject("cannot read {}: {}", path.string(), errno_text());
  std::string start(8, '\0');
  file.read(start.data(), 8);
  if (start.starts_with("\x93NUMPY")) return ArrayFormat::npy;
  if (start == "\x89HDF\r\n\x1a\n") return ArrayFormat::hdf5;
  const std::string extension = lower_case(path.extension().string());
  if (extension == ".npy") return ArrayFormat::npy;
  for (const char* known : {".h5", ".hdf5", ".hdf", ".nxs"}) {
    if (extension == known) return ArrayFormat::hdf5;
  }
  if (extension == ".tif" || extension == ".tiff") return ArrayFormat::tiff;
  if (extension == ".edf") return ArrayFormat::edf;
  if (extension == ".gz" || extension == ".bz2" || extension == ".zip")
    reject("{} is compressed as a whole; unpack it first", path.string());
  for (const char* other : {".npz", ".png", ".jpg", ".cbf", ".fits", ".mat", ".csv", ".txt"}) {
    if (extension == other)
      reject(
          "{} is not a .npy, HDF5, TIFF, EDF or raw file; convert it, for example with numpy.save",
          path.string());
  }
  return ArrayFormat::raw;
}

struct ArrayPlace {
  std::filesystem::path path;
  std::optional<std::string> dataset;
};

ArrayPlace place_of(const Setting& setting, const std::filesystem::path& folder) {
  if (setting.has_keys()) {
    const Setting* dataset = setting.find("dataset");
    return {setting.file(folder, setting.require("path", "dark.npy").text()),
            dataset != nullptr ? std::optional(dataset->text()) : std::nullopt};
  }
  std::string name = setting.text();
  const std::size_t colon = name.rfind(':');
  if (std::error_code ignored;
      colon == std::string::npos ||
      (!setting.is_confined() && std::filesystem::exists(folder / name, ignored)))
    return {setting.file(folder, name), std::nullopt};
  std::string dataset = name.substr(colon + 1);
  name.resize(colon);
  if (name.ends_with(':')) name.pop_back();  // silx writes two colons.
  return {setting.file(folder, name), std::move(dataset)};
}

}  // namespace

FileVersion version_of_file(const Setting& setting, const std::filesystem::path& folder) {
  struct stat status{};
  if (stat(place_of(setting, folder).path.c_str(), &status) != 0) return {};
  return {status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

std::string hash_of_file(const Setting& setting, const std::filesystem::path& folder) {
  const std::filesystem::path path = place_of(setting, folder).path;
  setting.with_location([&] { return format_of(path); });
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                                     EVP_MD_CTX_free);
  if (!hash || EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr) != 1)
    fail("OpenSSL has no SHA-256");
  std::ifstream file(path, std::ios::binary);
  for (std::vector<char> piece(kMiB); file;) {
    file.read(piece.data(), std::ssize(piece));
    EVP_DigestUpdate(hash.get(), piece.data(), static_cast<std::size_t>(file.gcount()));
  }
  if (!file.eof()) setting.refuse(fmt::format("cannot read {}: {}", path.string(), errno_text()));
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  EVP_DigestFinal_ex(hash.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string shape_text(const std::vector<std::uint64_t>& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

std::uint64_t saturated_product(const std::vector<std::uint64_t>& factors) {
  Wide product = 1;
  for (const std::uint64_t factor : factors) product = std::min<Wide>(product * factor, INT64_MAX);
  return static_cast<std::uint64_t>(product);
}

ArrayType stack_of(const std::string& name, std::uint64_t planes, ArrayType plane) {
  if (planes > 1) plane.shape.insert(plane.shape.begin(), planes);
  if (saturated_product(plane.shape) > kMaxImageBytes / size_of(plane.dtype)) {
    reject("{} is {} {}, but such a file may hold {} at most; save a part of it", name,
           shape_text(plane.shape), name_of(plane.dtype), format_size(kMaxImageBytes));
  }
  return plane;
}

StoredArray with_shape(const StoredArray& raw, const std::vector<std::uint64_t>& shape) {
  if (saturated_product(shape) != raw.type.shape.front()) {
    reject("{} should be {} {}, but holds {} values", raw.name, shape_text(shape),
           name_of(raw.type.dtype), raw.type.shape.front());
  }
  return {raw.name, {raw.type.dtype, shape}, false, raw.read};
}

std::vector<double> StoredArray::numbers() const {
  if (is_complex(type.dtype)) reject("{} is complex; save real numbers", name);
  const std::vector<std::byte> bytes = read();
  std::vector<double> all(bytes.size() / size_of(type.dtype));
  with_type(type.dtype, [&]<typename T>(T element) {
    for (std::size_t i = 0; i < all.size(); ++i) {
      std::memcpy(&element, &bytes[i * sizeof element], sizeof element);
      all[i] = static_cast<std::conditional_t<std::is_class_v<T>, float, double>>(element);
    }
  });
  return all;
}

StoredArray open_array(const Setting& setting, const std::filesystem::path& folder,
                       const ArrayDefaults& defaults) {
  const bool has_keys = setting.has_keys();
  if (has_keys) setting.allow({"path", "dataset", "dtype", "byte_order", "offset", "shape"});
  const auto find = [&](std::string_view key) { return has_keys ? setting.find(key) : nullptr; };
  const ArrayPlace place = place_of(setting, folder);
  const std::filesystem::path& path = place.path;
  const std::optional<std::string>& dataset = place.dataset;
  const ArrayFormat format = setting.with_location([&] { return format_of(path); });
  if (dataset && format != ArrayFormat::hdf5)
    setting.refuse(fmt::format("{} is not an HDF5 file, so it has no datasets", path.string()));
  if (format != ArrayFormat::raw) {
    if (has_keys)
      setting.forbid({"dtype", "byte_order", "offset", "shape"},
                     "only a raw file needs it; remove it");
    return setting.with_location([&] {
      if (format == ArrayFormat::npy) return open_npy(path);
      if (format == ArrayFormat::tiff) return open_tiff(path);
      if (format == ArrayFormat::edf) return open_edf(path);
      return open_hdf5(path, dataset, defaults.dataset, setting.is_confined());
    });
  }
  RawLayout layout{defaults.raw_dtype};
  if (const Setting* dtype = find("dtype")) layout.dtype = dtype->as(parse_dtype);
  if (const Setting* order = find("byte_order"))
    layout.big_endian = order->choice({"little", "big"}) == 1;
  if (const Setting* offset = find("offset")) layout.offset = offset->size(0, UINT64_MAX);
  StoredArray array = setting.with_location([&] { return open_raw(path, layout); });
  const Setting* shape = find("shape");
  if (shape == nullptr) return array;
  std::vector<std::uint64_t> lengths;
  for (const Setting& length : shape->items()) lengths.push_back(length.count(1, UINT32_MAX));
  return shape->with_location([&] { return with_shape(array, lengths); });
}

}  // namespace headrace
