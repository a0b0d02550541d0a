#include <inttypes.h>

#include "support.h"

static void print_batch(const headrace_batch_handle* batch) {
  headrace_batch_info info;
  headrace_event start;
  size_t bytes;
  char* stages;
  int compressed;
  OK(headrace_batch_describe(batch, &info, sizeof info));
  OK(headrace_array_bytes(&info.frames, &bytes));
  OK(headrace_batch_acquisition(batch, &start, sizeof start));
  CHECK((start.kind == HEADRACE_EVENT_START) == (start.json != NULL));
  OK(headrace_batch_stages(batch, &stages));
  OK(headrace_batch_compressed(batch, &compressed));

  unsigned char* const plain = malloc(bytes);
  CHECK(plain != NULL);
  REFUSED(headrace_batch_decompress(batch, 0, plain, bytes - 1), "whole number");
  REFUSED(headrace_batch_decompress(batch, info.frame_count, plain, bytes), "whole number");
  REFUSED(headrace_batch_decompress(batch, 0, NULL, bytes), "NULL");
  for (size_t frame = 0; frame < info.frame_count; ++frame) {
    uint64_t sum = 0;
    OK(headrace_batch_decompress(batch, frame, plain, bytes));
    for (size_t i = 0; i < bytes; ++i) sum += plain[i];
    printf("{\"sum\": %" PRIu64 ", \"acquisition\": %" PRIu64
           ", \"compressed\": %s, \"stages\": %s}\n",
           sum, start.acquisition_id, compressed ? "true" : "false", stages);
  }
  free(plain);
  free(stages);
  free(start.json);
}

/* Prints a line of JSON for each event and each frame of the relay at the first argument. */
void print_events(char** arguments) {
  headrace_subscriber* subscriber;
  headrace_batch_handle* batch;
  headrace_event event;
  headrace_status status;
  OK(headrace_subscriber_open((const char* const*)arguments, 1, NULL, 0, &subscriber));
  REFUSED(headrace_subscriber_receive(subscriber, 0, &batch, NULL, sizeof event), "NULL");
  while ((status = headrace_subscriber_receive(subscriber, DEADLINE, &batch, &event,
                                               sizeof event)) == HEADRACE_OK) {
    CHECK((batch == NULL) == (event.kind != HEADRACE_EVENT_NONE));
    if (batch != NULL) print_batch(batch);
    if (batch == NULL) puts(event.json);
    free(event.json);
    headrace_batch_release(batch);
  }
  CHECK(status == HEADRACE_END);
  headrace_subscriber_free(subscriber);
}
