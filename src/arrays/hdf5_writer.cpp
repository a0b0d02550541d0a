#include "arrays/array_writer.hpp"
#include "arrays/hdf5_memory_file.hpp"

namespace headrace {
namespace {

template <typename Result>
Result written(Result result) {
  if (result < 0) fail("cannot make an HDF5 file in memory: {}", hdf5_cause());
  return result;
}

void write_dataset(hid_t file, const NamedArray& array) {
  const std::vector<hsize_t> lengths(array.type.shape.begin(), array.type.shape.end());
  const Hdf5Handle space(
      H5Screate_simple(static_cast<int>(lengths.size()), lengths.data(), nullptr));
  const hid_t type = array.type.dtype == DType::float32 ? H5T_IEEE_F32LE : H5T_STD_U32LE;
  const Hdf5Handle dataset(written(
      H5Dcreate2(file, array.name.c_str(), type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)));
  written(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, array.values.data()));
}

void write_attribute(hid_t file, const std::string& name, const char* text) {
  const Hdf5Handle type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type, H5T_VARIABLE);
  H5Tset_cset(type, H5T_CSET_UTF8);
  const Hdf5Handle space(H5Screate(H5S_SCALAR));
  const Hdf5Handle attribute(
      written(H5Acreate2(file, name.c_str(), type, space, H5P_DEFAULT, H5P_DEFAULT)));
  written(H5Awrite(attribute, type, static_cast<const void*>(&text)));
}

}  // namespace

void require_hdf5_writer(const std::string&) {}

std::vector<std::byte> hdf5_file_of(std::span<const NamedArray> arrays,
                                    const std::map<std::string, std::string>& attributes) {
  const Hdf5Lock lock;
  const Hdf5Handle file = create_memory_file();
  for (const NamedArray& array : arrays) write_dataset(file, array);
  for (const auto& [name, text] : attributes) write_attribute(file, name, text.c_str());
  written(H5Fflush(file, H5F_SCOPE_LOCAL));
  std::vector<std::byte> image(
      static_cast<std::size_t>(written(H5Fget_file_image(file, nullptr, 0))));
  written(H5Fget_file_image(file, image.data(), image.size()));
  return image;
}

}  // namespace headrace
