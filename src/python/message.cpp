#include "python/message.hpp"

#include <algorithm>
#include <set>

namespace headrace::python {
namespace {

template <typename Taken>
nb::ndarray<nb::ro, nb::c_contig> take_as(nb::handle array, std::string_view needed) {
  Taken taken;
  if (!nb::try_cast(array, taken, false)) reject("an array must be {}", needed);
  return nb::ndarray<nb::ro, nb::c_contig>(taken);
}

}  // namespace

Message::Message(const nb::list& arrays, bool writable) {
  std::set<int> gpus;
  for (const nb::handle given : arrays) {
    const auto& array =
        arrays_.emplace_back(writable ? take_as<nb::ndarray<nb::c_contig>>(
                                            given, "writable, and contiguous in row-major order")
                                      : take_as<nb::ndarray<nb::ro, nb::c_contig>>(
                                            given, "contiguous in row-major order; copy it"));
    const int device = array.device_type();
    const bool on_gpu = device == nb::device::cuda::value;
    if (on_gpu || device == nb::device::cuda_managed::value) {
      gpus.insert(array.device_id());
    } else if (device != nb::device::cpu::value && device != nb::device::cuda_host::value) {
      reject("an array must be on the CPU or on a CUDA device; move it to one");
    }
    parts_.push_back(
        {array.data(),
         {from_dlpack(array.dtype()), {array.shape_ptr(), array.shape_ptr() + array.ndim()}},
         on_gpu ? MemoryKind::device : MemoryKind::host});
  }
  // The arrays' framework has made CUDA's default stream wait for its work on them.
  for (const int index : gpus) {
    const gpu::Using using_gpu(index);
    queued_.emplace_back().record(nullptr);
  }
}

Message Message::row(std::size_t index) const {
  Message one = *this;
  one.parts_ = parts_of_row(index);
  return one;
}

std::vector<Array> Message::parts_of_row(std::size_t index) const {
  std::vector<Array> row = parts_;
  for (Array& part : row) {
    std::vector<std::uint64_t>& shape = part.type.shape;
    if (shape.empty() || index >= shape.front()) fail("an array has no row {}", index);
    shape.erase(shape.begin());
    part.data = static_cast<const std::byte*>(part.data) + index * part.type.size_bytes();
  }
  return row;
}

bool Message::is_ready() const { return std::ranges::all_of(queued_, &gpu::Event::done); }

void Message::await_ready() const {
  for (const gpu::Event& event : queued_) event.wait();
}

}  // namespace headrace::python
