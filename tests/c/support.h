/* What the C API's test scenarios share. tests/system/test_c_api.py runs them. */
#ifndef HEADRACE_TESTS_C_SUPPORT_H
#define HEADRACE_TESTS_C_SUPPORT_H

#include <headrace/headrace.h>
#include <headrace/stage.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEADLINE INT64_C(50000000000)

void fail_check(const char* file, int line, const char* condition);
#define CHECK(condition) ((condition) ? (void)0 : fail_check(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == HEADRACE_OK)
#define SAYS(words) (strstr(headrace_error_message(), words) != NULL)
#define REFUSED(call, words) CHECK((call) == HEADRACE_INPUT_ERROR && SAYS(words))
#define FAILS(call, words) CHECK((call) == HEADRACE_ERROR && SAYS(words))

/* Invites a subscriber, and waits until the publisher has `consumers` in all. */
headrace_subscriber* invite(headrace_publisher* publisher, headrace_subscriber_options options,
                            size_t consumers);
headrace_publisher* open_publisher(headrace_publisher_options options);
/* Takes the next batch, and describes its first frame. */
headrace_batch_handle* take(headrace_subscriber* subscriber, headrace_frame_info* first);
void expect_end(headrace_subscriber* subscriber);
headrace_publisher_counts counts_of(const headrace_publisher* publisher, const char* group);

/* Each scenario gets the arguments after its name. */
typedef void scenario(char** arguments);
scenario null_arguments, bad_options, bad_messages, other_releases;
scenario messages, shards, full_pool, own_memory, replies, event_loop, leaving, abandoning;
scenario identities, following, joining;
scenario print_frames, print_events, echo, double_frames;
scenario cuda_publish, cuda_subscribe;

#endif
