/* The C interface for subscribing and publishing. docs/c.md explains it, and the C++ headers
 * describe the options and calls of the same names in full. It is C99.
 *
 * - A call that can fail returns a `headrace_status`. Unless that is HEADRACE_OK, the handles and
 *   texts that it would have returned are set to NULL.
 * - A pointer may be NULL only where a comment says so. Each `_free` accepts NULL.
 * - A structure that is passed with its `size` grows at its end in later releases. Pass `sizeof`,
 *   and start options from `{0}`: zero is the default of every option.
 * - Any number of threads may share a handle, except for a slot or a request. No thread may be
 *   using a handle when it is freed. Handles may be freed in any order. */
#ifndef HEADRACE_HEADRACE_H
#define HEADRACE_HEADRACE_H

#include <stddef.h>
#include <stdint.h>

#include "headrace/export.h"
#include "headrace/stage.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int headrace_status;
enum {
  HEADRACE_OK = 0,
  HEADRACE_TIMEOUT = 1, /* Nothing happened in time. The call may be repeated. */
  HEADRACE_END = 2,     /* No more batches will come. */
  HEADRACE_ERROR = -1,  /* A failure at run time. */
  /* An argument or an option is wrong, or cannot be honoured on this machine. */
  HEADRACE_INPUT_ERROR = -2
};

/* Returns the cause of this thread's latest negative status, or "". It lasts until the next one. */
HEADRACE_API const char* headrace_error_message(void);

/* Timeouts are in nanoseconds. 0 does not wait, and this waits without limit. */
#define HEADRACE_FOREVER INT64_C(-1)

/* Element types. */
enum {
  HEADRACE_UINT8,
  HEADRACE_INT8,
  HEADRACE_UINT16,
  HEADRACE_INT16,
  HEADRACE_UINT32,
  HEADRACE_INT32,
  HEADRACE_UINT64,
  HEADRACE_INT64,
  HEADRACE_FLOAT16,
  HEADRACE_FLOAT32,
  HEADRACE_FLOAT64,
  HEADRACE_COMPLEX64,
  HEADRACE_COMPLEX128,
  HEADRACE_BFLOAT16,
  HEADRACE_BOOL
};

/* Kinds of memory. Only options may say AUTO, which is the best kind for the machine's GPU. */
enum { HEADRACE_MEMORY_HOST, HEADRACE_MEMORY_PINNED, HEADRACE_MEMORY_DEVICE, HEADRACE_MEMORY_AUTO };
/* Requirements on the path that frames take. */
enum { HEADRACE_REQUIRE_NOTHING, HEADRACE_REQUIRE_RDMA, HEADRACE_REQUIRE_ZERO_COPY };
/* With LOW, threads poll instead of sleeping. A subscriber's DEFAULT is what its relay says. */
enum { HEADRACE_LATENCY_DEFAULT, HEADRACE_LATENCY_LOW, HEADRACE_LATENCY_NORMAL };

/* A view of a dense array in row-major order. This structure never grows. */
typedef struct headrace_array {
  const void* data;
  uint32_t dtype;
  uint32_t memory;
  uint64_t axes; /* 0 for a scalar. */
  uint64_t shape[HEADRACE_MOST_AXES];
} headrace_array;

/* Computes the size of an array of up to 1 GiB from its type and shape. */
HEADRACE_API headrace_status headrace_array_bytes(const headrace_array* array, size_t* bytes);

typedef struct headrace_subscriber headrace_subscriber;
typedef struct headrace_publisher headrace_publisher;
/* A batch that you have received. `headrace_batch` is the one that stage.h gives a stage. */
typedef struct headrace_batch_handle headrace_batch_handle;
typedef struct headrace_slot headrace_slot;       /* A part of a publisher's pool, to be filled. */
typedef struct headrace_sending headrace_sending; /* A message on its way from your buffers. */
typedef struct headrace_request headrace_request; /* The reply that a message is waiting for. */
typedef struct headrace_region headrace_region;   /* Your memory, registered with UCX. */
typedef struct headrace_wakeup headrace_wakeup;   /* A descriptor for an event loop. */

/* ---- Subscribing ---- */

typedef struct headrace_subscriber_options {
  const char* group;
  const char* token; /* Give this or `token_file`, if the relay asks for a token. */
  const char* token_file;
  /* With a `shard_count`, the group shares by id. */
  uint32_t shard_count;
  uint32_t shard_index;
  uint32_t shard_run;
  uint32_t latest_only; /* Nonzero to get only the newest frame. */
  uint64_t capacity;
  uint64_t capacity_bytes;
  uint32_t memory;
  int32_t gpu;
  uint32_t copy;          /* Nonzero never to read in place, in the relay's pool. */
  uint32_t keeps_batches; /* Nonzero if you may hold a batch while you ask for the next. */
  uint32_t require;
  uint32_t latency;
  int64_t connect_timeout_ns; /* 0 keeps trying for ever. */

  /* The first argument of each callback. It must stay valid until the subscriber and all its
   * batches have been freed. Callbacks run on the library's threads, and must not throw. */
  void* context;
  void (*log)(void* context, const char* line); /* NULL writes to stderr. */
  /* `accept` and `allocate` get a batch whose bytes have not moved, and whose data pointers are
   * NULL. That handle lasts for the call, which must return within two seconds. `accept` returns
   * 0 to decline the batch. */
  int (*accept)(void* context, const headrace_batch_handle* offer);
  /* Returns `bytes` of memory of the kind `memory`, or NULL to decline the batch. */
  void* (*allocate)(void* context, const headrace_batch_handle* offer, size_t bytes);
  /* Gets that memory back when nothing uses it any more. It may be NULL. */
  void (*deallocate)(void* context, void* memory);
  /* The memory from which `allocate` supplies buffers, so that it is registered only once. */
  void* region;
  size_t region_bytes;
  /* Nonzero to have `headrace_subscriber_next` call `accept` and `allocate`, which may then take
   * any time. `allocate` is asked about `decide_ahead` batches beyond the one being waited for. */
  uint32_t decide_in_next;
  uint32_t decide_ahead;

  /* Nonzero to connect again after a relay has ended its stream. */
  uint32_t follow;
  /* Nonzero to make one frame `[relays, *shape]` of the relays' frames for each exposure. A part
   * that has not come after `join_timeout_ns`, or 1 s with 0, is marked missing. */
  uint32_t join;
  int64_t join_timeout_ns;
} headrace_subscriber_options;

/* Starts to connect to 1 to 1,024 addresses, each `host:port` or an invitation. It does not wait.
 * `options` may be NULL. The texts are copied. */
HEADRACE_API headrace_status headrace_subscriber_open(const char* const* addresses, size_t count,
                                                      const headrace_subscriber_options* options,
                                                      size_t size,
                                                      headrace_subscriber** subscriber);
/* Waits for the next batch. Returns HEADRACE_END once every stream has ended. */
HEADRACE_API headrace_status headrace_subscriber_next(headrace_subscriber* subscriber,
                                                      int64_t timeout_ns,
                                                      headrace_batch_handle** batch);

enum { HEADRACE_EVENT_NONE, HEADRACE_EVENT_START, HEADRACE_EVENT_END, HEADRACE_EVENT_CHANGE };

/* The start or end of an acquisition, or a change of the stages' values. See docs/events.md. */
typedef struct headrace_event {
  uint64_t kind; /* With HEADRACE_EVENT_NONE, all else is zero too. */
  uint64_t acquisition_id;
  uint64_t missed; /* How many events were left out just before this one. */
  size_t relay;
  char* json; /* All of the event, as a JSON object. Give it to `free`. */
} headrace_event;

/* Like `headrace_subscriber_next`, but it also returns the events between the batches. If it
 * succeeds, either `*batch` is not NULL, or the event's kind is not HEADRACE_EVENT_NONE. */
HEADRACE_API headrace_status headrace_subscriber_receive(headrace_subscriber* subscriber,
                                                         int64_t timeout_ns,
                                                         headrace_batch_handle** batch,
                                                         headrace_event* event, size_t size);
/* Asks for no more frames. Those in flight still come, and then HEADRACE_END. */
HEADRACE_API headrace_status headrace_subscriber_leave(headrace_subscriber* subscriber);
/* Disconnects. Frames that are in flight or still held count as `unconfirmed` at the relay. */
HEADRACE_API void headrace_subscriber_free(headrace_subscriber* subscriber);

/* The state of the stream from one address. */
typedef struct headrace_relay_report {
  uint64_t frames;
  uint64_t bytes;
  uint64_t gaps; /* Frames lost to this group, anywhere on the way. */
  uint64_t declined;
  uint64_t reconnects;
  uint64_t restarts;
  uint64_t capacity;
  uint64_t capacity_bytes;
  char transport[16]; /* "shm", "cuda_ipc", "rdma" or "tcp", or "" before the first connection. */
  uint32_t zero_copy;
  uint32_t in_place;
  uint32_t held_up;
  uint32_t ended;
  uint32_t announced;   /* Nonzero once the relay has told `varies` and `frame`. */
  uint32_t varies;      /* As in headrace_batch_info. */
  headrace_array frame; /* The type and shape of each frame. */
  /* With `join`: this relay's parts that were marked missing, came too late, or fitted no frame. */
  uint64_t absent_parts;
  uint64_t late_parts;
  uint64_t unmatched_parts;
} headrace_relay_report;

/* `relay` is an index into the subscriber's addresses. */
HEADRACE_API headrace_status headrace_subscriber_report(const headrace_subscriber* subscriber,
                                                        size_t relay, headrace_relay_report* report,
                                                        size_t size);
/* Returns the error on which a relay ended, or why a publisher abandoned its stream, or "". Give
 * the text to `free`. */
HEADRACE_API headrace_status headrace_subscriber_failure(const headrace_subscriber* subscriber,
                                                         size_t relay, char** text);
/* Returns a relay's `host:port`, which tells apart those of an `etcd://` address. Give the text to
 * `free`. */
HEADRACE_API headrace_status headrace_subscriber_address(const headrace_subscriber* subscriber,
                                                         size_t relay, char** text);
/* Returns why the path is slower than it could be, and a fix, or "". Give the text to `free`. */
HEADRACE_API headrace_status headrace_subscriber_why_slow(const headrace_subscriber* subscriber,
                                                          size_t relay, char** text);

/* ---- Batches ----
 * The bytes are read-only, and have already arrived. They, and all else that the structures below
 * point to, stay valid until the batch is released. */

typedef struct headrace_batch_info {
  /* `frames.data` is the first frame, and the others follow it without gaps. The type and shape
   * are those of one frame. They have no meaning if the stream `varies`, unless it is `sparse` or
   * compressed. */
  headrace_array frames;
  size_t frame_count;
  size_t bytes;
  size_t relay;      /* The index of the address that it came from. */
  uint64_t relay_id; /* It changes when that relay is replaced. It is 0 in an offer. */
  const char* const* field_names;
  uint32_t field_count;
  uint32_t varies; /* Nonzero if each frame is a message with parts of its own. */
  uint32_t sparse; /* Nonzero if each frame has two parts: uint32 indices, and their values. */
  uint32_t marks_invalid;
} headrace_batch_info;

typedef struct headrace_frame_info {
  uint64_t id;
  int64_t received_ns; /* Nanoseconds since 1970. */
  const void* data;
  size_t bytes;
  const headrace_range* missing; /* The bytes that lost packets affected. */
  size_t missing_count;          /* 0 if the frame is complete. */
  const uint64_t* fields;        /* In the order of the batch's `field_names`. */
  const char* meta;              /* A JSON object, or "". */
  uint32_t restarts;
  uint32_t part_count; /* 1 unless the stream varies. */
} headrace_frame_info;

HEADRACE_API headrace_status headrace_batch_describe(const headrace_batch_handle* batch,
                                                     headrace_batch_info* info, size_t size);
HEADRACE_API headrace_status headrace_batch_frame(const headrace_batch_handle* batch, size_t frame,
                                                  headrace_frame_info* info, size_t size);
HEADRACE_API headrace_status headrace_batch_part(const headrace_batch_handle* batch, size_t frame,
                                                 size_t part, headrace_array* array);
/* Gives the start of the acquisition that the frames belong to, or HEADRACE_EVENT_NONE. */
HEADRACE_API headrace_status headrace_batch_acquisition(const headrace_batch_handle* batch,
                                                        headrace_event* start, size_t size);
/* Returns the stages and the values that these frames had, as a JSON list. Give it to `free`. */
HEADRACE_API headrace_status headrace_batch_stages(const headrace_batch_handle* batch, char** json);
/* Tells whether each frame's one part is a chunk of HDF5's filter 32008. Such a stream `varies`,
 * but its type, its shape and its missing ranges are those of the plain frames. */
HEADRACE_API headrace_status headrace_batch_compressed(const headrace_batch_handle* batch,
                                                       int* compressed);
/* Fills `bytes` of host memory with a whole number of plain frames, from index `first` on. */
HEADRACE_API headrace_status headrace_batch_decompress(const headrace_batch_handle* batch,
                                                       size_t first, void* to, size_t bytes);
/* Sends copies of up to 64 arrays to the publisher, in answer to a frame. `meta` may be NULL. */
HEADRACE_API headrace_status headrace_batch_reply(const headrace_batch_handle* batch, size_t frame,
                                                  const headrace_array* parts, size_t count,
                                                  const char* meta, int64_t timeout_ns);
/* Frees the handle, which may be NULL, and lets the memory be reused. */
HEADRACE_API void headrace_batch_release(headrace_batch_handle* batch);
/* Frees the handle, and lets the memory be reused when the work now queued on `stream` has
 * finished. NULL is CUDA's default stream. If this fails, you still hold the batch. */
HEADRACE_API headrace_status headrace_batch_release_after(headrace_batch_handle* batch,
                                                          struct CUstream_st* stream);

/* ---- Publishing ---- */

typedef struct headrace_publisher_options {
  /* The type and shape of every frame. With NULL, each frame is a message of any parts. */
  const headrace_array* frame;
  const char* token; /* Consumers must know this, or the content of `token_file`. */
  const char* token_file;
  const char* const* devices; /* Up to 64 network devices for UCX, such as "mlx5_0:1". */
  uint32_t device_count;
  uint32_t rails;
  uint32_t memory;
  int32_t gpu;
  uint64_t pool_bytes;
  uint32_t drop_when_full; /* Nonzero to drop a slow group's frames, and not wait for it. */
  uint32_t max_consumers;
  uint32_t require;
  uint32_t latency;
  int64_t close_timeout_ns;
  /* It must stay valid until the publisher and every handle that came from it have been freed. */
  void* context;
  void (*log)(void* context, const char* line); /* NULL writes to stderr. */
  /* These declare the stream before its first frame, which otherwise decides. `like` is any batch
   * of the stream that will be passed on. Unless `field_names` is NULL, it names all the fields. */
  const headrace_batch_handle* like;
  const char* const* field_names;
  size_t field_count;
} headrace_publisher_options;

/* What is missing of the result of an incomplete frame. AUTO is SAME_PLACES for a result of exactly
 * the frame's shape, and otherwise WHOLE_FRAME. With HANDLED, it is just an empty range. */
enum {
  HEADRACE_MISSING_AUTO,
  HEADRACE_MISSING_SAME_PLACES,
  HEADRACE_MISSING_WHOLE_FRAME,
  HEADRACE_MISSING_HANDLED
};

/* What published frames are, apart from their bytes. Each pointer may be NULL, and each array has a
 * value for each frame that is published. All of it is copied. */
typedef struct headrace_identity {
  /* Passes on the ids, times, fields, restarts, losses and meta of a batch. The members below add
   * to that, or replace it. */
  const headrace_batch_handle* like;
  const size_t* selected; /* The rising indices of the frames in `like`, if not all go on. */
  const uint64_t* ids;
  const int64_t* received_ns;
  const uint64_t* gaps; /* How many more frames were lost just before each one. */
  const char* const* field_names;
  const uint64_t*
      fields; /* The first frame's `field_count` values, then the second's, and so on. */
  uint32_t field_count;
  uint32_t missing_rule;
  /* In place of the rule: how many ranges each frame has, and all of those, frame after frame. */
  const size_t* missing_counts;
  const headrace_range* missing;
} headrace_identity;

/* Listens on `host:port`, or with NULL admits only subscribers that it invites. `options` may be
 * NULL. */
HEADRACE_API headrace_status headrace_publisher_open(const char* listen,
                                                     const headrace_publisher_options* options,
                                                     size_t size, headrace_publisher** publisher);
/* Returns the `host:port` that it listens on. Give the text to `free`. */
HEADRACE_API headrace_status headrace_publisher_address(const headrace_publisher* publisher,
                                                        char** text);
/* Returns a secret that one subscriber can use, once, as its address. Give the text to `free`. */
HEADRACE_API headrace_status headrace_publisher_invite(headrace_publisher* publisher, char** text);
/* Keeps its address under `etcd://host:port/name` until it closes. `advertise` may be NULL. */
HEADRACE_API headrace_status headrace_publisher_announce(headrace_publisher* publisher,
                                                         const char* url, const char* advertise);
HEADRACE_API headrace_status headrace_publisher_wait_for_consumers(headrace_publisher* publisher,
                                                                   size_t count,
                                                                   int64_t timeout_ns);
HEADRACE_API headrace_status headrace_publisher_set_next_id(headrace_publisher* publisher,
                                                            uint64_t id);
HEADRACE_API headrace_status headrace_publisher_set_id_step(headrace_publisher* publisher,
                                                            uint64_t step);

/* Borrows room for `count` frames of the option `frame`, which lie back to back. */
HEADRACE_API headrace_status headrace_publisher_borrow_frames(headrace_publisher* publisher,
                                                              size_t count, int64_t timeout_ns,
                                                              headrace_slot** slot);
/* Borrows room for a message of up to 64 parts, of which only the types and shapes are read. */
HEADRACE_API headrace_status headrace_publisher_borrow(headrace_publisher* publisher,
                                                       const headrace_array* parts, size_t count,
                                                       int64_t timeout_ns, headrace_slot** slot);
/* Returns the start of a frame or of a part, in the pool's kind of memory. It is not cleared. */
HEADRACE_API headrace_status headrace_slot_data(headrace_slot* slot, size_t index, void** data);
/* Attaches JSON objects of up to 64 KiB: one for all the frames, or one for each. */
HEADRACE_API headrace_status headrace_slot_set_meta(headrace_slot* slot, const char* const* meta,
                                                    size_t count);
/* The missing ranges of the slot's frames are blanked as it is sent. */
HEADRACE_API headrace_status headrace_slot_set_identity(headrace_slot* slot,
                                                        const headrace_identity* identity,
                                                        size_t size);
/* Makes the slot a request, which gets the first reply to any of its frames. */
HEADRACE_API headrace_status headrace_slot_expect_reply(headrace_slot* slot,
                                                        headrace_request** request);
/* Returns a slot to the pool without publishing it. */
HEADRACE_API void headrace_slot_free(headrace_slot* slot);
/* Publishes without waiting, and frees the slot even if it fails. `id`, which may be NULL, gets
 * the id of the first frame. */
HEADRACE_API headrace_status headrace_publisher_publish(headrace_publisher* publisher,
                                                        headrace_slot* slot, uint64_t* id);
/* The same, but the slot is sent when the work now queued on `stream` has finished. */
HEADRACE_API headrace_status headrace_publisher_publish_after(headrace_publisher* publisher,
                                                              headrace_slot* slot,
                                                              struct CUstream_st* stream,
                                                              uint64_t* id);

/* Publishes a message straight from your buffers. The last four pointers may each be NULL. With a
 * `request`, the message expects a reply. With a `sending`, the buffers must not change until that
 * is over; without one, this call waits for as long. It also waits while 65,536 are queued. */
HEADRACE_API headrace_status headrace_publisher_send(headrace_publisher* publisher,
                                                     const headrace_array* parts, size_t count,
                                                     const char* meta, uint64_t* id,
                                                     headrace_sending** sending,
                                                     headrace_request** request);
/* The same, but the buffers are read when the work now queued on `stream` has finished. */
HEADRACE_API headrace_status headrace_publisher_send_after(headrace_publisher* publisher,
                                                           const headrace_array* parts,
                                                           size_t count, struct CUstream_st* stream,
                                                           const char* meta, uint64_t* id,
                                                           headrace_sending** sending,
                                                           headrace_request** request);
/* Returns a slot without memory, to give a message in your buffers meta, an identity or a request.
 * It waits while 65,536 messages are queued. */
HEADRACE_API headrace_status headrace_publisher_empty_slot(headrace_publisher* publisher,
                                                           headrace_slot** slot);
/* Like `headrace_publisher_send`, with what such a slot was given. It frees the slot even if it
 * fails. Unless `after` is NULL, it points to the stream of `headrace_publisher_send_after`. */
HEADRACE_API headrace_status headrace_publisher_send_with(headrace_publisher* publisher,
                                                          headrace_slot* slot,
                                                          const headrace_array* parts, size_t count,
                                                          struct CUstream_st* const* after,
                                                          uint64_t* id, headrace_sending** sending);
/* Waits until every group has received its copy or has dropped the message. */
HEADRACE_API headrace_status headrace_sending_wait(const headrace_sending* sending,
                                                   int64_t timeout_ns);
/* This waits too, without limit. */
HEADRACE_API void headrace_sending_free(headrace_sending* sending);
/* Registers memory in advance, so that sends from within it need not. It must outlive `region`. */
HEADRACE_API headrace_status headrace_publisher_register(headrace_publisher* publisher,
                                                         const void* data, size_t bytes,
                                                         uint32_t memory, headrace_region** region);
HEADRACE_API void headrace_region_free(headrace_region* region);

/* Waits for the reply, which is a batch of one message. It fails as soon as none can come. */
HEADRACE_API headrace_status headrace_request_wait(headrace_request* request, int64_t timeout_ns,
                                                   headrace_batch_handle** reply);
HEADRACE_API void headrace_request_free(headrace_request* request);
/* Lets consumers reply to every frame from now on, and not only to requests. */
HEADRACE_API headrace_status headrace_publisher_expect_replies(headrace_publisher* publisher);
/* Waits for such a reply. Returns HEADRACE_END if the publisher is
 * closed and has none left. */
HEADRACE_API headrace_status headrace_publisher_next_reply(headrace_publisher* publisher,
                                                           int64_t timeout_ns,
                                                           headrace_batch_handle** reply);

/* Delivers what has been published, and ends the stream. Frames that are not delivered within the
 * timeout are dropped and counted. */
HEADRACE_API headrace_status headrace_publisher_close(headrace_publisher* publisher,
                                                      int64_t timeout_ns);
/* Disconnects without ending the stream. Consumers are told `reason`, which may be NULL. */
HEADRACE_API headrace_status headrace_publisher_abandon(headrace_publisher* publisher,
                                                        const char* reason);
/* Abandons the stream unless it is closed, so that a failure does not look like a normal end. */
HEADRACE_API void headrace_publisher_free(headrace_publisher* publisher);

typedef struct headrace_publisher_counts {
  uint64_t published;
  uint64_t consumers;
  uint64_t pool_in_use;
  uint64_t pool_quarantined;
  /* What became of the published frames, for one group. */
  uint64_t delivered;
  uint64_t no_consumer;
  uint64_t no_credit;
  uint64_t skipped;
  uint64_t declined;
  uint64_t unconfirmed;
} headrace_publisher_counts;

/* `group` is NULL for "default", or else one that a consumer has joined. */
HEADRACE_API headrace_status headrace_publisher_report(const headrace_publisher* publisher,
                                                       const char* group,
                                                       headrace_publisher_counts* counts,
                                                       size_t size);

/* ---- Event loops ----
 * Give a wakeup to subscribers and publishers. Then repeat: clear it, make your calls with a
 * timeout of 0 until they return HEADRACE_TIMEOUT, and wait until `fd` is readable. */

/* The descriptor belongs to the wakeup. Do not read or close it. */
HEADRACE_API headrace_status headrace_wakeup_open(headrace_wakeup** wakeup, int* fd);
HEADRACE_API headrace_status headrace_subscriber_wake(headrace_subscriber* subscriber,
                                                      const headrace_wakeup* wakeup);
HEADRACE_API headrace_status headrace_publisher_wake(headrace_publisher* publisher,
                                                     const headrace_wakeup* wakeup);
HEADRACE_API headrace_status headrace_wakeup_clear(const headrace_wakeup* wakeup);
HEADRACE_API void headrace_wakeup_free(headrace_wakeup* wakeup);

#ifdef __cplusplus
}
#endif
#endif
