#include "c/arguments.hpp"
#include "c/handles.hpp"
#include "c/status.hpp"

using namespace headrace;

headrace_status headrace_wakeup_open(headrace_wakeup** wakeup, int* fd) {
  return c::guard([&] {
    headrace_wakeup*& opened = c::result(wakeup, "wakeup");
    int& descriptor = c::required(fd, "fd");
    opened = new headrace_wakeup;
    descriptor = opened->wakeup.fd();
  });
}

headrace_status headrace_subscriber_wake(headrace_subscriber* subscriber,
                                         const headrace_wakeup* wakeup) {
  return c::guard([&] {
    c::required(subscriber, "subscriber").subscriber.wake(c::required(wakeup, "wakeup").wakeup);
  });
}

headrace_status headrace_publisher_wake(headrace_publisher* publisher,
                                        const headrace_wakeup* wakeup) {
  return c::guard([&] {
    c::required(publisher, "publisher").publisher.wake(c::required(wakeup, "wakeup").wakeup);
  });
}

headrace_status headrace_wakeup_clear(const headrace_wakeup* wakeup) {
  return c::guard([&] { c::required(wakeup, "wakeup").wakeup.clear(); });
}

void headrace_wakeup_free(headrace_wakeup* wakeup) { delete wakeup; }
