/* Wrong arguments get a status and a sentence. */
#include "support.h"

static const char* const kAddress = "127.0.0.1:1"; /* Every use of it is refused beforehand. */

void null_arguments(char** arguments) {
  headrace_publisher* const publisher = open_publisher((headrace_publisher_options){0});
  headrace_subscriber* subscriber = (headrace_subscriber*)arguments;
  const char* const none = NULL;
  headrace_batch_handle* batch;
  headrace_batch_info info;
  headrace_frame_info frame;
  headrace_relay_report report;
  headrace_publisher_counts counts;
  headrace_array array = {0};
  headrace_slot* slot;
  headrace_request* request;
  headrace_region* region;
  headrace_wakeup* wakeup;
  char* text;
  void* data;
  size_t bytes;
  int fd;

  CHECK(strcmp(headrace_error_message(), "") == 0);
  REFUSED(headrace_subscriber_open(NULL, 1, NULL, 0, &subscriber), "`addresses`");
  CHECK(subscriber == NULL);
  REFUSED(headrace_subscriber_open(&none, 1, NULL, 0, &subscriber), "`addresses`");
  REFUSED(headrace_subscriber_open(&kAddress, 1, NULL, 0, NULL), "`subscriber`");
  REFUSED(headrace_subscriber_next(NULL, 0, &batch), "`subscriber`");
  REFUSED(headrace_subscriber_leave(NULL), "`subscriber`");
  REFUSED(headrace_subscriber_report(NULL, 0, &report, sizeof report), "`subscriber`");
  REFUSED(headrace_subscriber_failure(NULL, 0, &text), "`subscriber`");
  REFUSED(headrace_subscriber_why_slow(NULL, 0, &text), "`subscriber`");
  REFUSED(headrace_subscriber_wake(NULL, NULL), "NULL");
  REFUSED(headrace_array_bytes(NULL, &bytes), "`array`");
  REFUSED(headrace_array_bytes(&array, NULL), "`bytes`");
  REFUSED(headrace_batch_describe(NULL, &info, sizeof info), "`batch`");
  REFUSED(headrace_batch_frame(NULL, 0, &frame, sizeof frame), "`batch`");
  REFUSED(headrace_batch_part(NULL, 0, 0, &array), "`batch`");
  REFUSED(headrace_batch_reply(NULL, 0, NULL, 0, NULL, 0), "`batch`");
  REFUSED(headrace_batch_release_after(NULL, NULL), "`batch`");
  REFUSED(headrace_publisher_open(NULL, NULL, 0, NULL), "`publisher`");
  REFUSED(headrace_publisher_address(NULL, &text), "`publisher`");
  REFUSED(headrace_publisher_invite(NULL, &text), "`publisher`");
  REFUSED(headrace_publisher_invite(publisher, NULL), "`text`");
  REFUSED(headrace_publisher_announce(publisher, NULL, NULL), "`url`");
  FAILS(headrace_publisher_announce(publisher, "etcd://127.0.0.1:1/a", NULL), "no listener");
  REFUSED(headrace_publisher_wait_for_consumers(NULL, 0, 0), "`publisher`");
  REFUSED(headrace_publisher_set_next_id(NULL, 0), "`publisher`");
  REFUSED(headrace_publisher_set_id_step(NULL, 0), "`publisher`");
  REFUSED(headrace_publisher_borrow_frames(NULL, 1, 0, &slot), "`publisher`");
  REFUSED(headrace_publisher_borrow(publisher, NULL, 1, 0, &slot), "`parts`");
  REFUSED(headrace_publisher_borrow(publisher, &array, 1, 0, NULL), "`slot`");
  REFUSED(headrace_slot_data(NULL, 0, &data), "`slot`");
  REFUSED(headrace_slot_set_meta(NULL, &none, 1), "`slot`");
  REFUSED(headrace_slot_expect_reply(NULL, &request), "`slot`");
  REFUSED(headrace_publisher_publish(publisher, NULL, NULL), "`slot`");
  REFUSED(headrace_publisher_publish_after(NULL, NULL, NULL, NULL), "`publisher`");
  REFUSED(headrace_publisher_send(NULL, NULL, 0, NULL, NULL, NULL, NULL), "`publisher`");
  REFUSED(headrace_publisher_send(publisher, &array, 1, NULL, NULL, NULL, NULL), "null");
  REFUSED(headrace_sending_wait(NULL, 0), "`sending`");
  REFUSED(headrace_publisher_register(publisher, NULL, 1, 0, &region), "null");
  REFUSED(headrace_request_wait(NULL, 0, &batch), "`request`");
  REFUSED(headrace_publisher_next_reply(NULL, 0, &batch), "`publisher`");
  REFUSED(headrace_publisher_close(NULL, 0), "`publisher`");
  REFUSED(headrace_publisher_abandon(NULL, NULL), "`publisher`");
  REFUSED(headrace_publisher_report(NULL, NULL, &counts, sizeof counts), "`publisher`");
  REFUSED(headrace_publisher_report(publisher, NULL, NULL, sizeof counts), "NULL");
  REFUSED(headrace_publisher_wake(publisher, NULL), "`wakeup`");
  REFUSED(headrace_wakeup_open(NULL, &fd), "`wakeup`");
  REFUSED(headrace_wakeup_open(&wakeup, NULL), "`fd`");
  REFUSED(headrace_wakeup_clear(NULL), "`wakeup`");

  headrace_subscriber_free(NULL);
  headrace_batch_release(NULL);
  headrace_slot_free(NULL);
  headrace_sending_free(NULL);
  headrace_region_free(NULL);
  headrace_request_free(NULL);
  headrace_wakeup_free(NULL);
  headrace_publisher_free(NULL);
  CHECK(counts_of(publisher, NULL).published == 0);
  headrace_publisher_free(publisher);
}

#define SUBSCRIBER(...)                                                               \
  headrace_subscriber_open(&kAddress, 1, &(headrace_subscriber_options){__VA_ARGS__}, \
                           sizeof(headrace_subscriber_options), &subscriber)
#define PUBLISHER(...)                                                      \
  headrace_publisher_open(NULL, &(headrace_publisher_options){__VA_ARGS__}, \
                          sizeof(headrace_publisher_options), &publisher)

void bad_options(char** arguments) {
  headrace_subscriber* subscriber;
  headrace_publisher* publisher;
  const char* const portless = "127.0.0.1";

  REFUSED(headrace_subscriber_open(&kAddress, 0, NULL, 0, &subscriber), "at least one");
  REFUSED(headrace_subscriber_open(&kAddress, SIZE_MAX, NULL, 0, &subscriber), "1024");
  REFUSED(headrace_subscriber_open(&portless, 1, NULL, 0, &subscriber), "port");
  REFUSED(SUBSCRIBER(.memory = 4), "`memory` is 4");
  REFUSED(SUBSCRIBER(.require = 3), "`require` is 3");
  REFUSED(SUBSCRIBER(.latency = 3), "`latency` is 3");
  REFUSED(SUBSCRIBER(.shard_index = 1), "`shard_count`");
  REFUSED(SUBSCRIBER(.shard_count = 2, .shard_index = 2), "");
  REFUSED(SUBSCRIBER(.shard_count = 2, .latest_only = 1), "`latest_only`");
  REFUSED(SUBSCRIBER(.capacity = UINT64_MAX), "capacity");
  REFUSED(SUBSCRIBER(.connect_timeout_ns = -2), "timeout");
  REFUSED(SUBSCRIBER(.token = "a", .token_file = "b"), "not both");
  REFUSED(SUBSCRIBER(.token_file = "absent"), "absent");
  REFUSED(SUBSCRIBER(.region = arguments, .region_bytes = 1), "`allocate`");
  REFUSED(SUBSCRIBER(.decide_ahead = 1), "`decide_in_next`");
  REFUSED(PUBLISHER(.memory = UINT32_MAX), "`memory`");
  REFUSED(PUBLISHER(.device_count = 1), "`devices`");
  REFUSED(PUBLISHER(.max_consumers = 100000), "max_consumers");
  REFUSED(PUBLISHER(.frame = &(headrace_array){.axes = 17}), "16 axes");
  REFUSED(PUBLISHER(.frame = &(headrace_array){.dtype = HEADRACE_BOOL + 1}), "`dtype`");
}

void bad_messages(char** arguments) {
  headrace_publisher* const publisher = open_publisher((headrace_publisher_options){0});
  headrace_subscriber* const subscriber = invite(publisher, (headrace_subscriber_options){0}, 1);
  const headrace_array huge = {arguments, .axes = 3, .shape = {1ULL << 32, 1ULL << 32, 2}};
  const headrace_array vague = {arguments, .memory = HEADRACE_MEMORY_AUTO};
  const char* const metas[] = {"[1]", "{}"};
  headrace_array array = {.data = arguments};
  headrace_batch_handle* batch;
  headrace_frame_info frame;
  headrace_relay_report report;
  headrace_publisher_counts counts;
  headrace_slot* slot;
  char* text;
  void* data;
  size_t bytes;

  REFUSED(headrace_array_bytes(&huge, &bytes), "1 GiB");
  REFUSED(headrace_publisher_send(publisher, &huge, 1, NULL, NULL, NULL, NULL), "1 GiB");
  REFUSED(headrace_publisher_send(publisher, &vague, 1, NULL, NULL, NULL, NULL), "`memory`");
  REFUSED(headrace_publisher_send(publisher, &array, 65, NULL, NULL, NULL, NULL), "64 parts");
  REFUSED(headrace_publisher_send(publisher, &array, 1, "{", NULL, NULL, NULL), "JSON");
  REFUSED(headrace_publisher_borrow_frames(publisher, 1, 0, &slot), "frame");
  REFUSED(headrace_publisher_report(publisher, "defualt", &counts, sizeof counts), "are default");
  FAILS(headrace_publisher_address(publisher, &text), "listen");

  OK(headrace_publisher_borrow(publisher, &array, 1, 0, &slot));
  REFUSED(headrace_slot_data(slot, 1, &data), "no part 1");
  REFUSED(headrace_slot_set_meta(slot, metas, 1), "JSON object");
  REFUSED(headrace_slot_set_meta(slot, metas, 2), "one for each");
  OK(headrace_publisher_publish(publisher, slot, NULL));

  REFUSED(headrace_subscriber_next(subscriber, -2, &batch), "HEADRACE_FOREVER");
  batch = take(subscriber, &frame);
  CHECK(frame.id == 0); /* None of the refused messages was sent. */
  REFUSED(headrace_batch_frame(batch, 1, &frame, sizeof frame), "no frame 1");
  REFUSED(headrace_batch_part(batch, 0, 1, &array), "no part 1");
  REFUSED(headrace_batch_reply(batch, 1, NULL, 0, NULL, 0), "no frame 1");
  REFUSED(headrace_subscriber_report(subscriber, 1, &report, sizeof report), "no relay 1");
  REFUSED(headrace_subscriber_failure(subscriber, 1, &text), "no relay 1");
  headrace_batch_release(batch);
  OK(headrace_publisher_close(publisher, DEADLINE));
  FAILS(headrace_publisher_send(publisher, &array, 1, NULL, NULL, NULL, NULL), "closed");
  headrace_subscriber_free(subscriber);
  headrace_publisher_free(publisher);
}

/* A program that was built with a later header passes longer structures. */
void other_releases(char** arguments) {
  struct {
    headrace_publisher_options known;
    uint64_t added;
  } options = {{.pool_bytes = 1 << 20}, 1};
  struct {
    headrace_publisher_counts known;
    uint64_t added;
  } counts = {{.published = 7}, 7};
  headrace_publisher* publisher;
  (void)arguments;

  /* These sizes are the least that the library accepts. See src/c/arguments.hpp if one grows. */
  CHECK(offsetof(headrace_subscriber_options, follow) == 152 &&
        offsetof(headrace_publisher_options, like) == 96);
  CHECK(sizeof(headrace_identity) == 80);
  CHECK(sizeof(headrace_batch_info) == 208 && sizeof(headrace_frame_info) == 72);
  CHECK(offsetof(headrace_relay_report, absent_parts) == 256 &&
        sizeof(headrace_publisher_counts) == 80);
  CHECK(sizeof(headrace_array) == 152);

  REFUSED(headrace_publisher_open(NULL, &options.known, sizeof options, &publisher), "too old");
  REFUSED(headrace_publisher_open(NULL, &options.known, sizeof(void*), &publisher), "`sizeof`");
  options.added = 0;
  OK(headrace_publisher_open(NULL, &options.known, 96, &publisher));
  headrace_publisher_free(publisher);
  OK(headrace_publisher_open(NULL, &options.known, sizeof options, &publisher));
  OK(headrace_publisher_report(publisher, NULL, &counts.known, sizeof counts.known));
  CHECK(counts.known.published == 0 && counts.added == 7);
  OK(headrace_publisher_report(publisher, NULL, &counts.known, sizeof counts));
  CHECK(counts.added == 0);
  headrace_publisher_free(publisher);
}
