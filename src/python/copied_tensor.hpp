#pragma once

#include <optional>

#include "python/bindings.hpp"

namespace headrace::python {

/// Copies an array into memory of its own, and returns the DLPack capsule that owns the copy.
/// `from_gpu` is the GPU that has the array, if one does, and the copy is there too unless
/// `to_cpu`. A `versioned` capsule is marked as a copy, which nanobind's capsules cannot be.
nb::object copied_tensor(const std::byte* data, const ArrayType& type, std::optional<int> from_gpu,
                         bool to_cpu, bool versioned);

}  // namespace headrace::python
