/* Prints each frame's id and the sum of each part's bytes.
 * Usage: example_c_consumer HOST:PORT */
#include <headrace/headrace.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static headrace_status check(headrace_status status) {
  if (status < 0) {
    fprintf(stderr, "%s\n", headrace_error_message());
    exit(1);  // NOLINT(concurrency-mt-unsafe): only one thread of this program can call it.
  }
  return status;
}

static void print_frame(const headrace_batch_handle* batch, size_t index) {
  headrace_frame_info frame;
  check(headrace_batch_frame(batch, index, &frame, sizeof frame));
  printf("%" PRIu64, frame.id);
  for (size_t number = 0; number < frame.part_count; ++number) {
    headrace_array part;
    size_t bytes;
    uint64_t sum = 0;
    check(headrace_batch_part(batch, index, number, &part));
    check(headrace_array_bytes(&part, &bytes));
    for (size_t i = 0; i < bytes; ++i) sum += ((const uint8_t*)part.data)[i];
    printf(" %" PRIu64, sum);
  }
  puts(frame.missing_count == 0 ? "" : " incomplete");
}

int main(int argc, char** argv) {
  const char* address = argc > 1 ? argv[1] : "127.0.0.1:13341";
  const headrace_subscriber_options options = {.memory = HEADRACE_MEMORY_HOST};
  headrace_subscriber* subscriber;
  headrace_batch_handle* batch;

  check(headrace_subscriber_open(&address, 1, &options, sizeof options, &subscriber));
  while (check(headrace_subscriber_next(subscriber, HEADRACE_FOREVER, &batch)) == HEADRACE_OK) {
    headrace_batch_info info;
    check(headrace_batch_describe(batch, &info, sizeof info));
    for (size_t i = 0; i < info.frame_count; ++i) print_frame(batch, i);
    headrace_batch_release(batch);
  }
  headrace_subscriber_free(subscriber);
  return 0;
}
