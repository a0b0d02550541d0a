// What every use of the HDF5 library needs.
#pragma once

#include <hdf5.h>

#include <mutex>
#include <string>
#include <utility>

namespace headrace {

/// Must be held during every call into HDF5, because most builds of it are not thread-safe. It also
/// stops HDF5 from printing errors meanwhile.
class Hdf5Lock {
 public:
  Hdf5Lock() : lock_(mutex()) {
    H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_);
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  }
  Hdf5Lock(Hdf5Lock&&) = delete;
  ~Hdf5Lock() { H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_); }

 private:
  static std::mutex& mutex() {
    static std::mutex one;
    return one;
  }

  std::scoped_lock<std::mutex> lock_;
  H5E_auto2_t printer_ = nullptr;
  void* printer_data_ = nullptr;
};

inline std::string hdf5_cause() {
  std::string cause;
  const auto take_first = [](unsigned, const H5E_error2_t* error, void* text) -> herr_t {
    if (auto& found = *static_cast<std::string*>(text); found.empty() && error->desc != nullptr)
      found = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, take_first, &cause);
  return cause;
}

class Hdf5Handle {
 public:
  explicit Hdf5Handle(hid_t id) : id_(id) {}
  Hdf5Handle(Hdf5Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  ~Hdf5Handle() {
    if (valid()) H5Idec_ref(id_);
  }

  [[nodiscard]] bool valid() const { return id_ >= 0; }
  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

}  // namespace headrace
