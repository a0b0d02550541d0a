// What a publisher sends, from slots or from the caller's buffers, and the replies that it gets.
#include <memory>
#include <utility>

#include "c/arguments.hpp"
#include "c/handles.hpp"
#include "c/status.hpp"
#include "core/clock.hpp"

using namespace headrace;

namespace {

headrace_status publish_slot(headrace_publisher* publisher, headrace_slot* slot,
                             std::optional<CUstream_st*> stream, std::uint64_t* id) {
  const std::unique_ptr<headrace_slot> owned(slot);
  return c::guard([&] {
    Publisher& to = c::required(publisher, "publisher").publisher;
    Slot& filled = c::required(slot, "slot").slot;
    const std::uint64_t first =
        stream ? to.publish_after(std::move(filled), *stream) : to.publish(std::move(filled));
    if (id != nullptr) *id = first;
  });
}

headrace_status send_buffers(headrace_publisher* publisher, const headrace_array* parts,
                             std::size_t count, std::optional<CUstream_st*> stream,
                             const char* meta, std::uint64_t* id, headrace_sending** sending,
                             headrace_request** request) {
  if (sending != nullptr) *sending = nullptr;
  if (request != nullptr) *request = nullptr;
  return c::guard([&] {
    Publisher& to = c::required(publisher, "publisher").publisher;
    const std::vector<Array> arrays = c::arrays_of(parts, count);
    Slot slot = to.empty_slot();
    if (meta != nullptr) slot.set_meta(meta);
    // The handles come first, so that a call that fails has sent nothing.
    auto sent = std::make_unique<headrace_sending>();
    auto asked =
        request != nullptr ? std::make_unique<headrace_request>(slot.expect_reply()) : nullptr;
    const Sending& message = sent->sending.emplace(to.send_with(std::move(slot), arrays, stream));
    if (id != nullptr) *id = message.id();
    if (request != nullptr) *request = asked.release();
    if (sending != nullptr) *sending = sent.release();
  });
}

}  // namespace

headrace_status headrace_publisher_borrow_frames(headrace_publisher* publisher, size_t count,
                                                 int64_t timeout_ns, headrace_slot** slot) {
  return c::guard([&] {
    headrace_slot*& borrowed = c::result(slot, "slot");
    Publisher& from = c::required(publisher, "publisher").publisher;
    std::optional<Slot> room = from.try_borrow_frames(count, c::timeout_of(timeout_ns));
    if (!room) return HEADRACE_TIMEOUT;
    borrowed = new headrace_slot{std::move(*room), count};
    return HEADRACE_OK;
  });
}

headrace_status headrace_publisher_borrow(headrace_publisher* publisher,
                                          const headrace_array* parts, size_t count,
                                          int64_t timeout_ns, headrace_slot** slot) {
  return c::guard([&] {
    headrace_slot*& borrowed = c::result(slot, "slot");
    Publisher& from = c::required(publisher, "publisher").publisher;
    std::vector<ArrayType> types;
    for (const headrace_array& part : c::parts_of(parts, count)) types.push_back(c::type_of(part));
    std::optional<Slot> room = from.try_borrow(types, c::timeout_of(timeout_ns));
    if (!room) return HEADRACE_TIMEOUT;
    borrowed = new headrace_slot{std::move(*room), 1, count};
    return HEADRACE_OK;
  });
}

headrace_status headrace_slot_data(headrace_slot* slot, size_t index, void** data) {
  return c::guard([&] {
    void*& start = c::result(data, "data");
    const std::optional<std::size_t> parts = c::required(slot, "slot").parts;
    c::check_index(index, parts.value_or(slot->frames), parts ? "part" : "frame");
    start = parts ? slot->slot.part(index) : slot->slot.frame(index);
  });
}

headrace_status headrace_slot_set_meta(headrace_slot* slot, const char* const* meta, size_t count) {
  return c::guard([&] {
    const std::size_t frames = c::required(slot, "slot").frames;
    if (count != 1 && count != frames)
      reject("give one meta, or one for each of the slot's {} frames, not {}", frames, count);
    std::vector<std::string> texts = c::texts_of(meta, count, frames, "meta");
    if (count == 1) {
      slot->slot.set_meta(texts.front());
    } else {
      slot->slot.set_each_meta(std::move(texts));
    }
  });
}

headrace_status headrace_slot_expect_reply(headrace_slot* slot, headrace_request** request) {
  return c::guard([&] {
    headrace_request*& asked = c::result(request, "request");
    asked = new headrace_request{c::required(slot, "slot").slot.expect_reply()};
  });
}

void headrace_slot_free(headrace_slot* slot) { delete slot; }

headrace_status headrace_publisher_publish(headrace_publisher* publisher, headrace_slot* slot,
                                           uint64_t* id) {
  return publish_slot(publisher, slot, std::nullopt, id);
}

headrace_status headrace_publisher_publish_after(headrace_publisher* publisher, headrace_slot* slot,
                                                 CUstream_st* stream, uint64_t* id) {
  return publish_slot(publisher, slot, stream, id);
}

headrace_status headrace_publisher_send(headrace_publisher* publisher, const headrace_array* parts,
                                        size_t count, const char* meta, uint64_t* id,
                                        headrace_sending** sending, headrace_request** request) {
  return send_buffers(publisher, parts, count, std::nullopt, meta, id, sending, request);
}

headrace_status headrace_publisher_send_after(headrace_publisher* publisher,
                                              const headrace_array* parts, size_t count,
                                              CUstream_st* stream, const char* meta, uint64_t* id,
                                              headrace_sending** sending,
                                              headrace_request** request) {
  return send_buffers(publisher, parts, count, stream, meta, id, sending, request);
}

headrace_status headrace_publisher_empty_slot(headrace_publisher* publisher, headrace_slot** slot) {
  return c::guard([&] {
    headrace_slot*& empty = c::result(slot, "slot");
    empty = new headrace_slot{c::required(publisher, "publisher").publisher.empty_slot(), 1, 0};
  });
}

headrace_status headrace_publisher_send_with(headrace_publisher* publisher, headrace_slot* slot,
                                             const headrace_array* parts, size_t count,
                                             CUstream_st* const* after, uint64_t* id,
                                             headrace_sending** sending) {
  const std::unique_ptr<headrace_slot> owned(slot);
  if (sending != nullptr) *sending = nullptr;
  return c::guard([&] {
    Publisher& to = c::required(publisher, "publisher").publisher;
    Slot& empty = c::required(slot, "slot").slot;
    auto sent = std::make_unique<headrace_sending>();
    const Sending& message = sent->sending.emplace(
        to.send_with(std::move(empty), c::arrays_of(parts, count),
                     after != nullptr ? std::optional(*after) : std::nullopt));
    if (id != nullptr) *id = message.id();
    if (sending != nullptr) *sending = sent.release();
  });
}

headrace_status headrace_sending_wait(const headrace_sending* sending, int64_t timeout_ns) {
  return c::guard([&] {
    const std::optional<Sending>& message = c::required(sending, "sending").sending;
    return !message || message->wait(c::timeout_of(timeout_ns)) ? HEADRACE_OK : HEADRACE_TIMEOUT;
  });
}

void headrace_sending_free(headrace_sending* sending) { delete sending; }

headrace_status headrace_publisher_register(headrace_publisher* publisher, const void* data,
                                            size_t bytes, uint32_t memory,
                                            headrace_region** region) {
  return c::guard([&] {
    headrace_region*& registered = c::result(region, "region");
    Publisher& with = c::required(publisher, "publisher").publisher;
    registered = new headrace_region{with.register_memory(data, bytes, c::memory_of(memory))};
  });
}

void headrace_region_free(headrace_region* region) { delete region; }

headrace_status headrace_request_wait(headrace_request* request, int64_t timeout_ns,
                                      headrace_batch_handle** reply) {
  return c::guard([&] {
    headrace_batch_handle*& answer = c::result(reply, "reply");
    std::future<Batch>& awaited = c::required(request, "request").reply;
    if (!awaited.valid()) reject("this request has already given its reply or its error");
    if (awaited.wait_for(deadline_after(c::timeout_of(timeout_ns)) - now()) !=
        std::future_status::ready)
      return HEADRACE_TIMEOUT;
    answer = new headrace_batch_handle(awaited.get());
    return HEADRACE_OK;
  });
}

void headrace_request_free(headrace_request* request) { delete request; }

headrace_status headrace_publisher_next_reply(headrace_publisher* publisher, int64_t timeout_ns,
                                              headrace_batch_handle** reply) {
  return c::guard([&] {
    headrace_batch_handle*& answer = c::result(reply, "reply");
    const bool over = c::required(publisher, "publisher").over;
    const Time deadline = deadline_after(c::timeout_of(timeout_ns));
    std::optional<Batch> received = publisher->publisher.next_reply(c::timeout_of(timeout_ns));
    // A wait is cut short only when the publisher ends meanwhile.
    if (!received) return over || now() < deadline ? HEADRACE_END : HEADRACE_TIMEOUT;
    answer = new headrace_batch_handle(std::move(*received));
    return HEADRACE_OK;
  });
}
