#include "python/offers.hpp"

#include <algorithm>
#include <utility>

#include "core/at_exit.hpp"
#include "core/guarded.hpp"
#include "python/held.hpp"

namespace headrace::python {

struct SuppliedArrays::Supplied {
  /// A reader thread must not wait for the GIL, so it leaves here what it drops. The list is never
  /// destroyed, since Python is gone by then.
  static Guarded<std::vector<std::unique_ptr<Supplied>>>& dropped() {
    static auto* const all = new Guarded<std::vector<std::unique_ptr<Supplied>>>;
    return *all;
  }

  [[nodiscard]] std::uintptr_t begin() const {
    return reinterpret_cast<std::uintptr_t>(taken.parts().front().data);
  }
  [[nodiscard]] std::uintptr_t end() const {
    return begin() + taken.parts().front().type.size_bytes();
  }

  nb::object array;
  Message taken;
};

std::shared_ptr<void> SuppliedArrays::supply(nb::object array, Message taken) {
  const std::shared_ptr<Supplied> supplied(
      new Supplied{std::move(array), std::move(taken)}, [](Supplied* unused) {
        Supplied::dropped().with([&](auto& dropped) { dropped.emplace_back(unused); });
      });
  std::erase_if(awaited_, [](const auto& other) { return other.expired(); });
  for (const auto& awaited : awaited_) {
    const auto other = awaited.lock();
    if (other && other->begin() < supplied->end() && supplied->begin() < other->end()) {
      reject(
          "`allocate` returned memory that another batch is still being received into; use "
          "`ahead` + 1 arrays in turn");
    }
  }
  awaited_.push_back(supplied);
  return {supplied, const_cast<void*>(supplied->taken.parts().front().data)};
}

nb::object SuppliedArrays::hand_out(const Batch& batch) {
  for (auto awaited = awaited_.begin(); awaited != awaited_.end(); ++awaited) {
    const auto supplied = awaited->lock();
    if (!supplied || supplied->taken.parts().front().data != batch.data()) continue;
    awaited_.erase(awaited);
    return supplied->array;
  }
  return nb::none();
}

bool SuppliedArrays::any_awaited() const {
  return !std::ranges::all_of(awaited_, [](const auto& awaited) { return awaited.expired(); });
}

void SuppliedArrays::collect() { Supplied::dropped().take(); }

Deciding::Deciding(nb::handle decide, SuppliedArrays& supplied)
    : outer_(current_), decide_(decide), supplied_(supplied) {
  for (const Deciding* outer = outer_; outer != nullptr; outer = outer->outer_) {
    if (&outer->supplied_ == &supplied)
      fail("`accept` and `allocate` cannot read their own stream");
  }
  current_ = this;
}

Deciding::~Deciding() {
  current_ = outer_;
  SuppliedArrays::collect();
}

bool Deciding::accept(const Offer& offer) {
  const PyGILState_STATE before = unless_exiting(PyGILState_Ensure);
  const AtExit restore([before] { PyGILState_Release(before); });
  SuppliedArrays::collect();
  const StreamInfo& stream = *offer.stream;
  const nb::tuple facts = nb::make_tuple(ids_of(offer.frames), offer.size_bytes, offer.relay,
                                         kind_of(stream), name_of(stream.dtype), stream.shape,
                                         parts_of(offer.frames), meta_of(offer.meta_texts));
  const nb::object answer =
      nb::steal(unless_exiting([&] { return PyObject_CallObject(decide_.ptr(), facts.ptr()); }));
  if (!answer.is_valid()) throw nb::python_error();
  if (nb::isinstance<nb::bool_>(answer)) return nb::cast<bool>(answer);
  const auto taken = nb::cast<Message>(answer[1]);
  if (taken.parts().at(0).type.size_bytes() < offer.size_bytes) fail("the array is too small");
  memory_ = supplied_.supply(answer[0], taken);
  const GilRelease gil_release;
  // A framework's allocator hands out memory that kernels queued earlier may still be using.
  taken.await_ready();
  return true;
}

void Deciding::set_callbacks(SubscriberOptions& options, bool allocates) {
  options.accept = [](const Offer& offer) { return current_->accept(offer); };
  if (allocates) options.allocate = [](const Offer&) { return std::move(current_->memory_); };
}

}  // namespace headrace::python
