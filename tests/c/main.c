#include "support.h"

void fail_check(const char* file, int line, const char* condition) {
  fprintf(stderr, "%s:%d: %s\nlatest error: %s\n", file, line, condition, headrace_error_message());
  _Exit(1);
}

headrace_publisher* open_publisher(headrace_publisher_options options) {
  headrace_publisher* publisher;
  if (options.pool_bytes == 0) options.pool_bytes = 4 << 20;
  OK(headrace_publisher_open(NULL, &options, sizeof options, &publisher));
  return publisher;
}

headrace_subscriber* invite(headrace_publisher* publisher, headrace_subscriber_options options,
                            size_t consumers) {
  char* invitation;
  headrace_subscriber* subscriber;
  OK(headrace_publisher_invite(publisher, &invitation));
  const char* const address = invitation;
  OK(headrace_subscriber_open(&address, 1, &options, sizeof options, &subscriber));
  free(invitation);
  OK(headrace_publisher_wait_for_consumers(publisher, consumers, DEADLINE));
  return subscriber;
}

headrace_batch_handle* take(headrace_subscriber* subscriber, headrace_frame_info* first) {
  headrace_batch_handle* batch;
  OK(headrace_subscriber_next(subscriber, DEADLINE, &batch));
  OK(headrace_batch_frame(batch, 0, first, sizeof *first));
  return batch;
}

void expect_end(headrace_subscriber* subscriber) {
  headrace_batch_handle* batch;
  CHECK(headrace_subscriber_next(subscriber, DEADLINE, &batch) == HEADRACE_END && batch == NULL);
}

headrace_publisher_counts counts_of(const headrace_publisher* publisher, const char* group) {
  headrace_publisher_counts counts;
  OK(headrace_publisher_report(publisher, group, &counts, sizeof counts));
  return counts;
}

#define NAMED(name) {#name, name}

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    scenario* run;
  } all[] = {NAMED(null_arguments), NAMED(bad_options), NAMED(bad_messages), NAMED(other_releases),
             NAMED(messages),       NAMED(shards),      NAMED(full_pool),    NAMED(own_memory),
             NAMED(replies),        NAMED(event_loop),  NAMED(leaving),      NAMED(abandoning),
             NAMED(print_frames),   NAMED(echo),        NAMED(cuda_publish), NAMED(cuda_subscribe),
             NAMED(identities),     NAMED(following),   NAMED(joining),      NAMED(double_frames),
             NAMED(print_events)};
  for (size_t i = 0; argc > 1 && i < sizeof all / sizeof *all; ++i) {
    if (strcmp(argv[1], all[i].name) == 0) {
      all[i].run(argv + 2);
      return 0;
    }
  }
  fputs("usage: headrace_c_tests SCENARIO [ARGUMENT...]\n", stderr);
  return 2;
}
