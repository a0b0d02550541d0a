/* A publisher and its subscribers in one process. */
#define _POSIX_C_SOURCE 200809L
#include <poll.h>
#include <time.h>

#include "support.h"

static const headrace_subscriber_options kSubscriber = {0};
static const headrace_publisher_options kPublisher = {0};

static void publish_number(headrace_publisher* publisher, uint32_t number,
                           headrace_request** request) {
  const headrace_array scalar = {.dtype = HEADRACE_UINT32};
  headrace_slot* slot;
  void* data;
  OK(headrace_publisher_borrow(publisher, &scalar, 1, DEADLINE, &slot));
  OK(headrace_slot_data(slot, 0, &data));
  *(uint32_t*)data = number;
  if (request != NULL) OK(headrace_slot_expect_reply(slot, request));
  OK(headrace_publisher_publish(publisher, slot, NULL));
}

static void finish(headrace_publisher* publisher, headrace_subscriber* subscriber) {
  OK(headrace_publisher_close(publisher, HEADRACE_FOREVER));
  expect_end(subscriber);
  headrace_subscriber_free(subscriber);
  headrace_publisher_free(publisher);
}

void messages(char** arguments) {
  headrace_publisher* const publisher = open_publisher(kPublisher);
  headrace_subscriber* const subscriber = invite(publisher, kSubscriber, 1);
  const double values[2][3] = {{1, 2, 3}, {4, 5, 6}};
  const unsigned char flags[3] = {1, 0, 1};
  const headrace_array parts[] = {{flags, HEADRACE_BOOL, .axes = 1, .shape = {3}},
                                  {NULL, HEADRACE_INT16, .axes = 2, .shape = {4, 0}},
                                  {values, HEADRACE_FLOAT64, .axes = 2, .shape = {2, 3}}};
  const char* const meta = "{\"step\": \"\xc3\xa9\"}";
  const int64_t began = time(NULL);
  headrace_batch_handle* batches[3];
  headrace_batch_info info;
  headrace_frame_info frame;
  headrace_relay_report report;
  headrace_sending* sending;
  headrace_region* region;
  headrace_slot* slot;
  uint64_t id;
  size_t bytes;
  (void)arguments;

  CHECK(headrace_subscriber_next(subscriber, 1000000, batches) == HEADRACE_TIMEOUT);
  OK(headrace_publisher_set_next_id(publisher, 40));
  OK(headrace_publisher_register(publisher, values, sizeof values, HEADRACE_MEMORY_HOST, &region));
  OK(headrace_publisher_send(publisher, parts, 3, meta, &id, &sending, NULL));
  OK(headrace_sending_wait(sending, DEADLINE));
  CHECK(id == 40);
  headrace_sending_free(sending);
  headrace_region_free(region);

  OK(headrace_publisher_borrow(publisher, parts, 3, DEADLINE, &slot));
  for (size_t i = 0; i < 3; i += 2) {
    void* data;
    OK(headrace_slot_data(slot, i, &data));
    OK(headrace_array_bytes(&parts[i], &bytes));
    memcpy(data, parts[i].data, bytes);
  }
  OK(headrace_slot_set_meta(slot, &meta, 1));
  OK(headrace_publisher_publish(publisher, slot, &id));
  CHECK(id == 41);

  OK(headrace_publisher_set_next_id(publisher, 0));
  OK(headrace_publisher_send(publisher, NULL, 0, NULL, NULL, NULL, NULL));
  for (size_t n = 0; n < 3; ++n) batches[n] = take(subscriber, &frame);
  CHECK(frame.id == 0 && frame.restarts == 1 && frame.part_count == 0 && *frame.meta == '\0');
  OK(headrace_subscriber_report(subscriber, 0, &report, sizeof report));
  CHECK(report.frames == 3 && report.gaps == 0 && report.announced && report.varies &&
        !report.ended);

  /* Batches outlive both ends. */
  headrace_subscriber_free(subscriber);
  headrace_publisher_free(publisher);
  for (size_t n = 0; n < 2; ++n) {
    OK(headrace_batch_describe(batches[n], &info, sizeof info));
    CHECK(info.frame_count == 1 && info.varies && !info.sparse && info.relay_id != 0);
    OK(headrace_batch_frame(batches[n], 0, &frame, sizeof frame));
    CHECK(frame.id == 40 + n && frame.part_count == 3 && strcmp(frame.meta, meta) == 0);
    CHECK(frame.missing_count == 0 && llabs(frame.received_ns / 1000000000 - began) < 600);
    for (size_t i = 0; i < 3; ++i) {
      headrace_array part;
      OK(headrace_batch_part(batches[n], 0, i, &part));
      CHECK(part.dtype == parts[i].dtype && part.memory == HEADRACE_MEMORY_HOST);
      CHECK(part.axes == parts[i].axes &&
            memcmp(part.shape, parts[i].shape, sizeof part.shape) == 0);
      OK(headrace_array_bytes(&part, &bytes));
      CHECK(i == 1 ? bytes == 0 : memcmp(part.data, parts[i].data, bytes) == 0);
    }
  }
  for (size_t n = 0; n < 3; ++n) headrace_batch_release(batches[n]);
}

/* Two shards of one group, and another group, get frames whose ids rise by 10. */
void shards(char** arguments) {
  const headrace_array type = {.dtype = HEADRACE_UINT64, .axes = 1, .shape = {2}};
  const char* const metas[] = {"{\"n\":0}", "{\"n\":1}", "{\"n\":2}", "{\"n\":3}"};
  headrace_publisher* const publisher =
      open_publisher((headrace_publisher_options){.frame = &type});
  const headrace_subscriber_options options[] = {
      {.shard_count = 2}, {.shard_count = 2, .shard_index = 1}, {.group = "all", .copy = 1}};
  headrace_subscriber* subscribers[3];
  headrace_slot* slot;
  (void)arguments;

  OK(headrace_publisher_set_id_step(publisher, 10));
  for (size_t i = 0; i < 3; ++i) subscribers[i] = invite(publisher, options[i], i + 1);
  OK(headrace_publisher_borrow_frames(publisher, 4, DEADLINE, &slot));
  for (size_t i = 0; i < 4; ++i) {
    const uint64_t content[2] = {i, ~i};
    void* data;
    OK(headrace_slot_data(slot, i, &data));
    memcpy(data, content, sizeof content);
  }
  OK(headrace_slot_set_meta(slot, metas, 4));
  OK(headrace_publisher_publish(publisher, slot, NULL));

  for (size_t i = 0; i < 3; ++i) {
    headrace_relay_report report;
    for (uint64_t n = i % 2; n < 4;) {
      headrace_frame_info frame;
      headrace_batch_info info;
      headrace_batch_handle* const batch = take(subscribers[i], &frame);
      OK(headrace_batch_describe(batch, &info, sizeof info));
      CHECK(!info.varies && info.bytes == 16 * info.frame_count && info.frames.shape[0] == 2);
      for (size_t k = 0; k < info.frame_count; ++k, n += i < 2 ? 2 : 1) {
        const uint64_t* const content = (const uint64_t*)info.frames.data + 2 * k;
        OK(headrace_batch_frame(batch, k, &frame, sizeof frame));
        CHECK(frame.id == 10 * n && frame.data == content && strcmp(frame.meta, metas[n]) == 0);
        CHECK(content[0] == n && content[1] == ~n);
      }
      headrace_batch_release(batch);
    }
    OK(headrace_subscriber_report(subscribers[i], 0, &report, sizeof report));
    CHECK(report.frame.dtype == HEADRACE_UINT64 && report.frame.axes == 1 && !report.varies);
    CHECK(*report.transport != '\0' && (i < 2 || !report.in_place));
  }
  OK(headrace_publisher_close(publisher, DEADLINE));
  CHECK(counts_of(publisher, NULL).delivered == 4 && counts_of(publisher, "all").delivered == 4);
  for (size_t i = 0; i < 3; ++i) {
    expect_end(subscribers[i]);
    headrace_subscriber_free(subscribers[i]);
  }
  headrace_publisher_free(publisher);
}

void full_pool(char** arguments) {
  const headrace_array all = {.axes = 1, .shape = {1 << 20}};
  headrace_publisher* const publisher =
      open_publisher((headrace_publisher_options){.pool_bytes = 1 << 20});
  headrace_slot *first, *second;
  (void)arguments;

  CHECK(headrace_publisher_wait_for_consumers(publisher, 1, 0) == HEADRACE_TIMEOUT);
  OK(headrace_publisher_borrow(publisher, &all, 1, 0, &first));
  CHECK(counts_of(publisher, NULL).pool_in_use == 1 << 20);
  CHECK(headrace_publisher_borrow(publisher, &all, 1, 1000000, &second) == HEADRACE_TIMEOUT);
  headrace_slot_free(first);
  OK(headrace_publisher_borrow(publisher, &all, 1, 0, &second));
  OK(headrace_publisher_publish(publisher, second, NULL));
  OK(headrace_publisher_close(publisher, DEADLINE));
  CHECK(counts_of(publisher, NULL).no_consumer == 1);
  headrace_publisher_free(publisher);
}

typedef struct {
  uint32_t cells[4];
  int returned;
} arena;

static int accept_but_first(void* context, const headrace_batch_handle* offer) {
  headrace_frame_info frame;
  headrace_array part;
  (void)context;
  OK(headrace_batch_frame(offer, 0, &frame, sizeof frame));
  OK(headrace_batch_part(offer, 0, 0, &part));
  CHECK(frame.data == NULL && part.data == NULL && part.dtype == HEADRACE_UINT32);
  REFUSED(headrace_batch_reply(offer, 0, NULL, 0, NULL, 0), "offered");
  return frame.id != 0;
}

static void* allocate_but_second(void* context, const headrace_batch_handle* offer, size_t bytes) {
  headrace_frame_info frame;
  OK(headrace_batch_frame(offer, 0, &frame, sizeof frame));
  CHECK(bytes == sizeof(uint32_t));
  return frame.id == 1 ? NULL : &((arena*)context)->cells[frame.id];
}

static void count_return(void* context, void* memory) {
  CHECK(memory == &((arena*)context)->cells[2]);
  __atomic_add_fetch(&((arena*)context)->returned, 1, __ATOMIC_SEQ_CST);
}

void own_memory(char** arguments) {
  (void)arguments;
  for (uint32_t in_next = 0; in_next < 2; ++in_next) {
    arena own = {{0}, 0};
    const headrace_subscriber_options options = {.context = &own,
                                                 .accept = accept_but_first,
                                                 .allocate = allocate_but_second,
                                                 .deallocate = count_return,
                                                 .region = own.cells,
                                                 .region_bytes = sizeof own.cells,
                                                 .decide_in_next = in_next};
    headrace_publisher* const publisher = open_publisher(kPublisher);
    headrace_subscriber* const subscriber = invite(publisher, options, 1);
    headrace_frame_info frame;

    for (uint32_t i = 0; i < 3; ++i) publish_number(publisher, 100 + i, NULL);
    headrace_batch_handle* const batch = take(subscriber, &frame);
    CHECK(frame.data == &own.cells[2] && own.cells[2] == 102 && own.returned == 0);
    headrace_batch_release(batch);
    OK(headrace_publisher_close(publisher, DEADLINE));
    CHECK(counts_of(publisher, NULL).declined == 2 && counts_of(publisher, NULL).delivered == 1);
    finish(publisher, subscriber);
    CHECK(own.returned == 1 && own.cells[0] == 0 && own.cells[1] == 0);
  }
}

static void check_reply(headrace_batch_handle* reply, uint64_t id, uint32_t number) {
  headrace_frame_info frame;
  OK(headrace_batch_frame(reply, 0, &frame, sizeof frame));
  CHECK(frame.id == id && *(const uint32_t*)frame.data == number && strcmp(frame.meta, "{}") == 0);
  headrace_batch_release(reply);
}

static void reply_with_double(headrace_batch_handle* batch) {
  headrace_array part;
  OK(headrace_batch_part(batch, 0, 0, &part));
  const uint32_t doubled = 2 * *(const uint32_t*)part.data;
  part.data = &doubled;
  OK(headrace_batch_reply(batch, 0, &part, 1, "{}", DEADLINE));
  headrace_batch_release(batch);
}

void replies(char** arguments) {
  headrace_publisher* const publisher = open_publisher(kPublisher);
  headrace_subscriber* const subscriber = invite(publisher, kSubscriber, 1);
  headrace_request *answered, *ignored;
  headrace_batch_handle* reply;
  headrace_frame_info frame;
  (void)arguments;

  OK(headrace_publisher_expect_replies(publisher));
  publish_number(publisher, 5, &answered);
  publish_number(publisher, 6, NULL);
  OK(headrace_publisher_send(publisher, NULL, 0, NULL, NULL, NULL, &ignored));
  CHECK(headrace_request_wait(answered, 1000000, &reply) == HEADRACE_TIMEOUT);
  CHECK(headrace_publisher_next_reply(publisher, 1000000, &reply) == HEADRACE_TIMEOUT);
  reply_with_double(take(subscriber, &frame));
  reply_with_double(take(subscriber, &frame));
  headrace_batch_release(take(subscriber, &frame));

  OK(headrace_request_wait(answered, HEADRACE_FOREVER, &reply));
  check_reply(reply, 0, 10);
  REFUSED(headrace_request_wait(answered, 0, &reply), "already");
  OK(headrace_publisher_next_reply(publisher, HEADRACE_FOREVER, &reply));
  check_reply(reply, 1, 12);
  FAILS(headrace_request_wait(ignored, DEADLINE, &reply), "repl");
  OK(headrace_publisher_close(publisher, DEADLINE));
  CHECK(headrace_publisher_next_reply(publisher, 0, &reply) == HEADRACE_END);
  finish(publisher, subscriber);
  headrace_request_free(answered);
  headrace_request_free(ignored);
}

/* One thread serves both ends, and waits nowhere but in `poll`. */
void event_loop(char** arguments) {
  headrace_publisher* const publisher = open_publisher(kPublisher);
  headrace_subscriber* const subscriber = invite(publisher, kSubscriber, 1);
  struct pollfd readable = {.events = POLLIN};
  headrace_wakeup* wakeup;
  headrace_batch_handle* batch;
  uint32_t answers = 0;
  (void)arguments;

  OK(headrace_publisher_expect_replies(publisher));
  OK(headrace_wakeup_open(&wakeup, &readable.fd));
  OK(headrace_subscriber_wake(subscriber, wakeup));
  OK(headrace_publisher_wake(publisher, wakeup));
  publish_number(publisher, 0, NULL);
  while (answers < 50) {
    CHECK(poll(&readable, 1, DEADLINE / 1000000) == 1);
    OK(headrace_wakeup_clear(wakeup));
    while (headrace_subscriber_next(subscriber, 0, &batch) == HEADRACE_OK) reply_with_double(batch);
    while (headrace_publisher_next_reply(publisher, 0, &batch) == HEADRACE_OK) {
      check_reply(batch, answers, 2 * answers);
      if (++answers < 50) publish_number(publisher, answers, NULL);
    }
  }
  headrace_wakeup_free(wakeup);
  finish(publisher, subscriber);
}

void leaving(char** arguments) {
  headrace_publisher* const publisher = open_publisher(kPublisher);
  headrace_subscriber* const subscriber = invite(publisher, kSubscriber, 1);
  headrace_frame_info frame;
  headrace_relay_report report;
  (void)arguments;

  publish_number(publisher, 1, NULL);
  headrace_batch_release(take(subscriber, &frame));
  OK(headrace_subscriber_leave(subscriber));
  expect_end(subscriber);
  OK(headrace_subscriber_report(subscriber, 0, &report, sizeof report));
  CHECK(report.ended);
  publish_number(publisher, 2, NULL);
  OK(headrace_publisher_close(publisher, DEADLINE));
  CHECK(counts_of(publisher, NULL).delivered == 1 && counts_of(publisher, NULL).no_consumer == 1);
  finish(publisher, subscriber);
}

static void note_connection(void* context, const char* line) {
  if (strncmp(line, "connected", 9) == 0) *(int*)context = 1;
}

void abandoning(char** arguments) {
  const char* const reasons[] = {"the shutter jammed", "freed without being closed"};
  (void)arguments;
  for (size_t i = 0; i < 2; ++i) {
    int logged = 0;
    const headrace_subscriber_options options = {.context = &logged, .log = note_connection};
    headrace_publisher* const publisher = open_publisher(kPublisher);
    headrace_subscriber* const subscriber = invite(publisher, options, 1);
    headrace_batch_handle* batch;
    headrace_frame_info frame;
    char* failure;

    publish_number(publisher, 1, NULL);
    headrace_batch_release(take(subscriber, &frame));
    if (i == 0) OK(headrace_publisher_abandon(publisher, reasons[0]));
    headrace_publisher_free(publisher);
    FAILS(headrace_subscriber_next(subscriber, DEADLINE, &batch), reasons[i]);
    OK(headrace_subscriber_failure(subscriber, 0, &failure));
    CHECK(strstr(failure, reasons[i]) != NULL);
    free(failure);
    OK(headrace_subscriber_address(subscriber, 0, &failure));
    CHECK(strcmp(failure, "invitation") == 0);
    free(failure);
    headrace_subscriber_free(subscriber);
    CHECK(logged);
  }
}

/* ADDRESS: one subscriber outlasts two publishers there. */
void following(char** arguments) {
  const headrace_subscriber_options options = {.follow = 1};
  const headrace_publisher_options small = {.pool_bytes = 1 << 20};
  headrace_subscriber* subscriber;
  OK(headrace_subscriber_open((const char* const*)arguments, 1, &options, sizeof options,
                              &subscriber));
  for (uint32_t n = 0; n < 2; ++n) {
    headrace_publisher* publisher;
    headrace_frame_info frame;
    OK(headrace_publisher_open(arguments[0], &small, sizeof small, &publisher));
    OK(headrace_publisher_wait_for_consumers(publisher, 1, DEADLINE));
    publish_number(publisher, n, NULL);
    headrace_batch_handle* const batch = take(subscriber, &frame);
    CHECK(*(const uint32_t*)frame.data == n);
    headrace_batch_release(batch);
    OK(headrace_publisher_close(publisher, HEADRACE_FOREVER));
    headrace_publisher_free(publisher);
  }
  OK(headrace_subscriber_leave(subscriber));
  expect_end(subscriber);
  headrace_subscriber_free(subscriber);
}

/* Two publishers are joined, and the second ends without its part of the second frame. */
void joining(char** arguments) {
  const headrace_array type = {.dtype = HEADRACE_UINT32};
  headrace_subscriber_options options = {.join_timeout_ns = DEADLINE};
  headrace_publisher* publishers[2];
  char* addresses[2];
  headrace_subscriber* subscriber;
  headrace_frame_info frame;
  headrace_relay_report report;
  (void)arguments;

  for (size_t i = 0; i < 2; ++i) {
    publishers[i] = open_publisher((headrace_publisher_options){.frame = &type});
    OK(headrace_publisher_invite(publishers[i], &addresses[i]));
  }
  const char* const* const both = (const char* const*)addresses;
  REFUSED(headrace_subscriber_open(both, 2, &options, sizeof options, &subscriber), "needs `join`");
  options.join = 1;
  OK(headrace_subscriber_open(both, 2, &options, sizeof options, &subscriber));
  for (uint32_t i = 0; i < 2; ++i) {
    OK(headrace_publisher_wait_for_consumers(publishers[i], 1, DEADLINE));
    publish_number(publishers[i], 10 + i, NULL);
    free(addresses[i]);
  }
  headrace_batch_handle* batch = take(subscriber, &frame);
  CHECK(frame.missing_count == 0 && memcmp(frame.data, (uint32_t[]){10, 11}, 8) == 0);
  headrace_batch_release(batch);

  OK(headrace_publisher_close(publishers[1], HEADRACE_FOREVER));
  publish_number(publishers[0], 12, NULL);
  batch = take(subscriber, &frame);
  CHECK(frame.id == 1 && frame.missing_count == 1 && frame.missing[0].offset == 4);
  headrace_batch_release(batch);
  OK(headrace_subscriber_report(subscriber, 1, &report, sizeof report));
  CHECK(report.absent_parts == 1 && report.late_parts == 0 && report.unmatched_parts == 0);
  headrace_publisher_free(publishers[1]);
  finish(publishers[0], subscriber);
}
