#include <algorithm>
#include <array>

#include "core/headroom.hpp"
#include "core/names.hpp"
#include "core/units.hpp"
#include "headrace/wakeup.hpp"
#include "memory/gpu.hpp"
#include "python/bindings.hpp"
#include "python/captures.hpp"
#include "python/message.hpp"
#include "transport/path/path.hpp"
#include "transport/ucx/log.hpp"

namespace headrace::python {

Require parse_require(std::string_view text) {
  return text.empty() ? Require::nothing : headrace::parse_require(text);
}

}  // namespace headrace::python

// NOLINTNEXTLINE(performance-unnecessary-value-param)
NB_MODULE(_native, module) {
  using namespace headrace;
  using namespace headrace::python;
  nb::set_leak_warnings(false);  // Another library's arrays may outlive the interpreter.
  ucx::log_to_stderr();
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const bool input = dynamic_cast<const InputError*>(&error) != nullptr;
      const nb::object type =
          nb::module_::import_("headrace._errors").attr(input ? "InputError" : "Error");
      PyErr_Format(type.ptr(), "%s", error.what());
    } catch (const std::bad_alloc& error) {
      PyErr_SetString(PyExc_MemoryError, message_of(error).c_str());
    } catch (const std::exception& error) {
      // In a wheel each module has its own libstdc++, and an exception that went on to the other's
      // translator would stay counted as uncaught here.
      PyErr_Format(PyExc_RuntimeError, "%s", error.what());
    }
  });
  module.attr("version") = HEADRACE_VERSION;
  module.def("ucx_library", [] { return ucx::library().string(); });
  module.def("current_gpu", gpu::current);
  module.def("parse_size", [](std::string_view text) { return parse_size(text); });
  module.def("is_integrated", [](int index) {
    const gpu::Using using_gpu(index);
    return gpu::open(index).integrated;
  });
  module.def("begin_capture", begin_capture);
  module.def("end_capture", end_capture);
  nb::class_<Wakeup>(module, "Wakeup")
      .def(nb::init<>())
      .def("fd", &Wakeup::fd)
      .def("clear", &Wakeup::clear);
  nb::class_<Message>(module, "Message")
      .def(nb::init<const nb::list&, bool>())
      .def("is_ready", &Message::is_ready);
  bind_batch(module);
  bind_slot(module);
  bind_subscriber(module);
  bind_publisher(module);
}
