/* Passing results on, and identities that are given outright. */
#include "support.h"

static const headrace_subscriber_options kSubscriber = {0};
static const char* const kNames[] = {"scan", "bunch"};

static headrace_slot* filled_slot(headrace_publisher* publisher, size_t frames, size_t bytes) {
  headrace_slot* slot;
  void* data;
  OK(headrace_publisher_borrow_frames(publisher, frames, DEADLINE, &slot));
  OK(headrace_slot_data(slot, 0, &data));
  memset(data, 7, frames * bytes);
  return slot;
}

static void refuse_bad_identities(headrace_slot* slot) {
  const size_t counts[] = {1, 0, 0}, indices[] = {0, 1, 2};
  const headrace_range beyond = {8, 1};
  const uint64_t values[6] = {0};
  const char* const twice[] = {"scan", "scan"};
  const struct {
    headrace_identity identity;
    const char* cause;
  } all[] = {{{.selected = indices}, "needs `like`"},
             {{.missing_rule = HEADRACE_MISSING_HANDLED}, "needs a batch"},
             {{.missing_rule = 4}, "constants"},
             {{.missing = &beyond}, "`missing_counts`"},
             {{.missing_counts = counts}, "`missing`"},
             {{.missing_counts = counts, .missing = &beyond}, "ends at byte 9"},
             {{.field_names = kNames, .field_count = 2}, "`fields`"},
             {{.field_names = kNames, .fields = values, .field_count = 17}, "16"},
             {{.field_names = twice, .fields = values, .field_count = 2}, "twice"}};
  REFUSED(headrace_slot_set_identity(slot, NULL, sizeof all[0].identity), "NULL");
  for (size_t i = 0; i < sizeof all / sizeof *all; ++i)
    REFUSED(headrace_slot_set_identity(slot, &all[i].identity, sizeof all[i].identity),
            all[i].cause);
}

static void publish_outright(headrace_publisher* publisher) {
  const uint64_t ids[] = {10, 11, 14}, gaps[] = {0, 0, 2}, fields[] = {1, 2, 3, 4, 5, 6};
  const int64_t times[] = {100, 200, 300};
  const size_t counts[] = {0, 0, 1};
  const headrace_range lost = {2, 2};
  const headrace_identity identity = {.ids = ids,
                                      .received_ns = times,
                                      .gaps = gaps,
                                      .field_names = kNames,
                                      .fields = fields,
                                      .field_count = 2,
                                      .missing_counts = counts,
                                      .missing = &lost};
  headrace_slot* const slot = filled_slot(publisher, 3, 8);
  refuse_bad_identities(slot);
  OK(headrace_slot_set_identity(slot, &identity, sizeof identity));
  OK(headrace_publisher_publish(publisher, slot, NULL));
}

/* The first and the last of three frames go on, each as a message in the program's own buffer. */
void identities(char** arguments) {
  const headrace_array type = {.dtype = HEADRACE_UINT16, .axes = 1, .shape = {4}};
  const uint32_t result[] = {1, 2, 3, 4}, blanked[] = {1, 0, 3, 4};
  const headrace_array part = {result, HEADRACE_UINT32, .axes = 1, .shape = {4}};
  headrace_publisher* const first = open_publisher((headrace_publisher_options){.frame = &type});
  headrace_subscriber* const middle = invite(first, kSubscriber, 1);
  headrace_frame_info frame;
  headrace_batch_info info;
  headrace_relay_report report;
  (void)arguments;

  publish_outright(first);
  headrace_batch_handle* const batch = take(middle, &frame);
  headrace_publisher* const second = open_publisher(
      (headrace_publisher_options){.like = batch, .field_names = kNames + 1, .field_count = 1});
  headrace_subscriber* const last = invite(second, kSubscriber, 1);
  for (size_t i = 0; i < 3; i += 2) {
    const headrace_identity identity = {.like = batch, .selected = &i};
    headrace_slot* slot;
    OK(headrace_publisher_empty_slot(second, &slot));
    OK(headrace_slot_set_identity(slot, &identity, sizeof identity));
    OK(headrace_publisher_send_with(second, slot, &part, 1, NULL, NULL, NULL));

    headrace_batch_handle* const passed = take(last, &frame);
    OK(headrace_batch_describe(passed, &info, sizeof info));
    CHECK(info.field_count == 1 && strcmp(info.field_names[0], "bunch") == 0);
    CHECK(frame.id == 10 + 2 * i && frame.restarts == 0 && frame.fields[0] == 2 + 2 * i);
    CHECK(frame.received_ns == 100 + 100 * (int64_t)i && frame.missing_count == i / 2);
    CHECK(i == 0 || (frame.missing[0].offset == 4 && frame.missing[0].size == 4));
    CHECK(memcmp(frame.data, i == 0 ? result : blanked, sizeof result) == 0);
    headrace_batch_release(passed);
  }
  OK(headrace_subscriber_report(last, 0, &report, sizeof report));
  CHECK(report.gaps == 2 && result[1] == 2);

  headrace_batch_release(batch);
  headrace_subscriber_free(last);
  headrace_subscriber_free(middle);
  headrace_publisher_free(second);
  headrace_publisher_free(first);
}

/* ADDRESS: publishes each frame of 4 by 256 bytes from there as uint16, with 2 x + 1 for x. */
void double_frames(char** arguments) {
  const headrace_array type = {.dtype = HEADRACE_UINT16, .axes = 2, .shape = {4, 256}};
  const headrace_publisher_options options = {.frame = &type, .pool_bytes = 4 << 20};
  headrace_publisher* publisher;
  headrace_subscriber* subscriber;
  headrace_batch_handle* batch;
  char* address;

  OK(headrace_publisher_open("127.0.0.1:0", &options, sizeof options, &publisher));
  OK(headrace_publisher_address(publisher, &address));
  fprintf(stderr, "listening on %s\n", address);
  free(address);
  OK(headrace_publisher_wait_for_consumers(publisher, 1, DEADLINE));
  OK(headrace_subscriber_open((const char* const*)arguments, 1, NULL, 0, &subscriber));
  while (headrace_subscriber_next(subscriber, DEADLINE, &batch) == HEADRACE_OK) {
    const headrace_identity identity = {.like = batch};
    headrace_batch_info info;
    headrace_slot* slot;
    void* data;
    OK(headrace_batch_describe(batch, &info, sizeof info));
    OK(headrace_publisher_borrow_frames(publisher, info.frame_count, DEADLINE, &slot));
    OK(headrace_slot_data(slot, 0, &data));
    for (size_t i = 0; i < info.bytes; ++i)
      ((uint16_t*)data)[i] = (uint16_t)(2 * ((const uint8_t*)info.frames.data)[i] + 1);
    OK(headrace_slot_set_identity(slot, &identity, sizeof identity));
    headrace_batch_release(batch);
    OK(headrace_publisher_publish(publisher, slot, NULL));
  }
  expect_end(subscriber);
  OK(headrace_publisher_close(publisher, HEADRACE_FOREVER));
  headrace_subscriber_free(subscriber);
  headrace_publisher_free(publisher);
}
