/* Device memory and CUDA streams, between two processes. The driver is loaded at run time, so that
 * the program also starts on machines without one. */
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <time.h>

#include "support.h"

enum { kMessages = 40, kBytes = 1 << 18, kNonBlocking = 1 };

typedef struct CUstream_st* stream_handle;

static struct {
  int (*cuDevicePrimaryCtxRetain)(void** context, int device);
  int (*cuCtxSetCurrent)(void* context);
  int (*cuStreamCreate)(stream_handle* stream, unsigned flags);
  int (*cuStreamSynchronize)(stream_handle stream);
  int (*cuLaunchHostFunc)(stream_handle stream, void (*function)(void*), void* argument);
  int (*cuMemAlloc_v2)(uintptr_t* memory, size_t bytes);
  int (*cuMemsetD8Async)(uintptr_t memory, unsigned char value, size_t count, stream_handle stream);
  int (*cuMemcpyDtoDAsync_v2)(uintptr_t to, uintptr_t from, size_t bytes, stream_handle stream);
  int (*cuMemcpyDtoH_v2)(void* to, uintptr_t from, size_t bytes);
} driver;

#define LOAD(name) CHECK((*(void**)& driver.name = dlsym(library, #name)) != NULL)
#define CUDA(call) CHECK(driver.call == 0)

/* The library has already initialised the driver. */
static stream_handle create_stream(void) {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* context;
  stream_handle stream;
  CHECK(library != NULL);
  LOAD(cuDevicePrimaryCtxRetain);
  LOAD(cuCtxSetCurrent);
  LOAD(cuStreamCreate);
  LOAD(cuStreamSynchronize);
  LOAD(cuLaunchHostFunc);
  LOAD(cuMemAlloc_v2);
  LOAD(cuMemsetD8Async);
  LOAD(cuMemcpyDtoDAsync_v2);
  LOAD(cuMemcpyDtoH_v2);
  CUDA(cuDevicePrimaryCtxRetain(&context, 0));
  CUDA(cuCtxSetCurrent(context));
  CUDA(cuStreamCreate(&stream, kNonBlocking));
  return stream;
}

/* It holds up a stream, so that a call which ignored the stream would move the wrong bytes. */
static void delay(void* nanoseconds) {
  const struct timespec time = {0, *(const long*)nanoseconds};
  nanosleep(&time, NULL);
}

/* Message n is filled with n + 1. The even ones come from slots, and the odd from a buffer. */
void cuda_publish(char** arguments) {
  const headrace_publisher_options options = {.memory = HEADRACE_MEMORY_DEVICE,
                                              .pool_bytes = (size_t)16 * kBytes};
  headrace_array array = {.memory = HEADRACE_MEMORY_DEVICE, .axes = 1, .shape = {kBytes}};
  static long pause = 2000000;
  headrace_publisher* publisher;
  uintptr_t own;
  char* address;
  (void)arguments;

  OK(headrace_publisher_open("127.0.0.1:0", &options, sizeof options, &publisher));
  const stream_handle stream = create_stream();
  CUDA(cuMemAlloc_v2(&own, kBytes));
  array.data = (const void*)own;  // NOLINT(performance-no-int-to-ptr)
  OK(headrace_publisher_address(publisher, &address));
  fprintf(stderr, "listening on %s\n", address);
  free(address);
  OK(headrace_publisher_wait_for_consumers(publisher, 1, DEADLINE));
  for (int n = 0; n < kMessages; n += 2) {
    headrace_slot* slot;
    void* data;
    OK(headrace_publisher_borrow(publisher, &array, 1, DEADLINE, &slot));
    OK(headrace_slot_data(slot, 0, &data));
    CUDA(cuLaunchHostFunc(stream, delay, &pause));
    CUDA(cuMemsetD8Async((uintptr_t)data, n + 1, kBytes, stream));
    OK(headrace_publisher_publish_after(publisher, slot, stream, NULL));
    CUDA(cuLaunchHostFunc(stream, delay, &pause));
    CUDA(cuMemsetD8Async(own, n + 2, kBytes, stream));
    OK(headrace_publisher_send_after(publisher, &array, 1, stream, NULL, NULL, NULL, NULL));
  }
  OK(headrace_publisher_close(publisher, HEADRACE_FOREVER));
  CHECK(counts_of(publisher, NULL).delivered == kMessages);
  headrace_publisher_free(publisher);
}

/* ADDRESS */
void cuda_subscribe(char** arguments) {
  const headrace_subscriber_options options = {.memory = HEADRACE_MEMORY_DEVICE,
                                               .capacity_bytes = (size_t)4 * kBytes};
  static long pause = 20000000;
  unsigned char* const all = malloc((size_t)kMessages * kBytes);
  headrace_subscriber* subscriber;
  uintptr_t copies;

  OK(headrace_subscriber_open((const char* const*)arguments, 1, &options, sizeof options,
                              &subscriber));
  const stream_handle stream = create_stream();
  CUDA(cuMemAlloc_v2(&copies, (size_t)kMessages * kBytes));
  for (size_t n = 0; n < kMessages; ++n) {
    headrace_frame_info frame;
    headrace_array part;
    headrace_batch_handle* const batch = take(subscriber, &frame);
    OK(headrace_batch_part(batch, 0, 0, &part));
    CHECK(frame.id == n && part.memory == HEADRACE_MEMORY_DEVICE);
    CUDA(cuLaunchHostFunc(stream, delay, &pause));
    CUDA(cuMemcpyDtoDAsync_v2(copies + n * kBytes, (uintptr_t)part.data, kBytes, stream));
    OK(headrace_batch_release_after(batch, stream));
  }
  expect_end(subscriber);
  CUDA(cuStreamSynchronize(stream));
  CUDA(cuMemcpyDtoH_v2(all, copies, (size_t)kMessages * kBytes));
  for (size_t i = 0; i < (size_t)kMessages * kBytes; ++i) CHECK(all[i] == i / kBytes + 1);
  free(all);
  headrace_subscriber_free(subscriber);
}
