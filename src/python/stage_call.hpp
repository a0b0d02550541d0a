// One call of a stage, as Python sees it: the frames' descriptions, and the results' descriptions.
#pragma once

#include "headrace/stage.h"
#include "python/bindings.hpp"

namespace headrace::python {

/// Lends a batch to Python for its own lifetime. After that, the object's methods raise an error.
/// Make and destroy it with the GIL.
class LentCall {
 public:
  explicit LentCall(const headrace_batch& batch);
  LentCall(LentCall&&) = delete;
  ~LentCall();

  [[nodiscard]] PyObject* object() const { return object_.ptr(); }

 private:
  nb::object object_;
};

void bind_stage_call(nb::module_& module);

}  // namespace headrace::python
