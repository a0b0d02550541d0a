/* Scenarios whose other end is a relay or a Python program. */
#include <inttypes.h>

#include "support.h"

static void print_frame(const headrace_batch_handle* batch, const headrace_batch_info* info,
                        size_t index) {
  headrace_frame_info frame;
  OK(headrace_batch_frame(batch, index, &frame, sizeof frame));
  printf("{\"relay\": %zu, \"id\": %" PRIu64 ", \"time\": %" PRId64, info->relay, frame.id,
         frame.received_ns);
  for (size_t i = 0; i < info->field_count; ++i)
    printf(", \"%s\": %" PRIu64, info->field_names[i], frame.fields[i]);
  printf(", \"missing\": [");
  for (size_t i = 0; i < frame.missing_count; ++i)
    printf("%s[%" PRIu64 ", %" PRIu64 "]", i ? ", " : "", frame.missing[i].offset,
           frame.missing[i].size);
  printf("], \"parts\": [");
  for (size_t i = 0; i < frame.part_count; ++i) {
    headrace_array part;
    size_t bytes;
    OK(headrace_batch_part(batch, index, i, &part));
    OK(headrace_array_bytes(&part, &bytes));
    printf("%s\"", i ? ", " : "");
    for (size_t k = 0; k < bytes; ++k) printf("%02x", ((const uint8_t*)part.data)[k]);
    printf("\"");
  }
  puts("]}");
}

/* TOKEN_FILE ADDRESS...: prints a line of JSON for each frame. */
void print_frames(char** arguments) {
  const headrace_subscriber_options options = {.token_file = arguments[0]};
  headrace_subscriber* subscriber;
  headrace_batch_handle* batch;
  size_t count = 0;
  char* why_slow;

  while (arguments[count + 1] != NULL) ++count;
  OK(headrace_subscriber_open((const char* const*)arguments + 1, count, &options, sizeof options,
                              &subscriber));
  while (headrace_subscriber_next(subscriber, DEADLINE, &batch) == HEADRACE_OK) {
    headrace_batch_info info;
    OK(headrace_batch_describe(batch, &info, sizeof info));
    for (size_t i = 0; i < info.frame_count; ++i) print_frame(batch, &info, i);
    FAILS(headrace_batch_reply(batch, 0, NULL, 0, NULL, 0), "relay");
    headrace_batch_release(batch);
  }
  expect_end(subscriber);
  OK(headrace_subscriber_why_slow(subscriber, 0, &why_slow));
  free(why_slow);
  headrace_subscriber_free(subscriber);
}

/* ADDRESS: publishes each message from there again, with its id, parts and meta. */
void echo(char** arguments) {
  const headrace_publisher_options options = {.pool_bytes = 1 << 20, .token = "sesame"};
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
    headrace_frame_info frame;
    headrace_array parts[64];
    OK(headrace_batch_frame(batch, 0, &frame, sizeof frame));
    for (size_t i = 0; i < frame.part_count; ++i) OK(headrace_batch_part(batch, 0, i, &parts[i]));
    OK(headrace_publisher_set_next_id(publisher, frame.id));
    OK(headrace_publisher_send(publisher, parts, frame.part_count, frame.meta, NULL, NULL, NULL));
    headrace_batch_release(batch);
  }
  expect_end(subscriber);
  OK(headrace_publisher_close(publisher, HEADRACE_FOREVER));
  headrace_subscriber_free(subscriber);
  headrace_publisher_free(publisher);
}
