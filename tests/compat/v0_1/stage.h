/* A stage of your own, in C, C++ or CUDA. docs/plugins.md walks through one.
 *
 * A stage that was built against this header keeps working with later releases: structures only
 * grow at their ends, and `abi` says which members a stage has. It need not link Headrace. */
#ifndef HEADRACE_STAGE_H
#define HEADRACE_STAGE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HEADRACE_STAGE_ABI 1
#define HEADRACE_MOST_AXES 16

struct CUstream_st; /* cudaStream_t points to this. */

typedef struct headrace_type {
  const char* dtype; /* By NumPy's name, such as "uint16". */
  uint32_t axes;
  uint64_t shape[HEADRACE_MOST_AXES];
  /* Nonzero if values may be invalid: NaN, a signed type's least or an unsigned type's highest. */
  uint32_t marks_invalid;
} headrace_type;

/* It and all that it points to stay until the stage is closed. */
typedef struct headrace_setup {
  void* context; /* The stage's own. */
  const headrace_type* input;
  /* The value of each of the stage's `options` as it was written, or NULL. Lists have commas. */
  const char* const* values;
  const char* folder; /* Of the pipeline file, which paths should be relative to. */
  uint32_t field_count;
  const char* const* fields; /* The names in layout.keep. */
  /* These two are known from `open` on. */
  int32_t gpu; /* The CUDA device, which is current; or -1 for the CPU. */
  uint32_t most_frames;
} headrace_setup;

typedef struct headrace_range {
  uint64_t offset;
  uint64_t size;
} headrace_range;

typedef struct headrace_frame {
  uint64_t id;
  int64_t received_ns; /* Since 1970. */
  uint32_t restarts;
  uint32_t missing_count;        /* 0 if the frame is complete. */
  const headrace_range* missing; /* The bytes of its input that lost packets have touched. */
  const uint64_t* fields;
} headrace_frame;

/* Frames lie back to back. On a GPU, `input`, `output`, `kept` and `reject` are device memory. */
typedef struct headrace_batch {
  uint32_t count;
  const void* input;
  void* output;
  /* For each frame, 0 if an earlier stage has vetoed it. Its input then means nothing. */
  const uint32_t* kept;
  /* With HEADRACE_STAGE_VETOES, else NULL: 0 for each frame. Anything else vetoes that frame. */
  uint32_t* reject;
  const headrace_frame* const* frames; /* Host memory, valid only during the call. */
  struct CUstream_st* stream; /* Queue all work here, and wait for none. NULL on the CPU. */
} headrace_batch;

enum {
  HEADRACE_STAGE_CPU = 1,
  HEADRACE_STAGE_CUDA = 2,
  HEADRACE_STAGE_VETOES = 4,
  /* Each element of the output depends on lost input only at its own place, so a loss spoils no
   * more. Without this, the whole output of an incomplete frame is blanked and counts as missing.
   */
  HEADRACE_STAGE_KEEPS_PLACES = 8,
  /* It only looks, so frames go on unchanged and uncopied, and `output` is NULL. */
  HEADRACE_STAGE_READS_ONLY = 16
};

/* Functions return NULL, or a message that ends the run. They must not throw. They are called by
 * one thread at a time, and all but `process` may be NULL. */
typedef struct headrace_stage {
  uint32_t abi; /* HEADRACE_STAGE_ABI */
  uint32_t flags;
  const char* const* options; /* The keys that the pipeline file may give it, then NULL. */
  /* Checks the input and the options. `output` starts as a copy of the input's type. */
  const char* (*plan)(const headrace_setup* setup, headrace_type* output);
  /* Allocates, before the first packet. `state` starts as `context`. */
  const char* (*open)(const headrace_setup* setup, void** state);
  /* Batches come in order. It writes every byte of each frame that it keeps. */
  const char* (*process)(void* state, const headrace_batch* batch);
  /* After an `open` that succeeded, once the stream has done its work. */
  void (*close)(void* state);
  void* context;
} headrace_stage;

/* What a shared library defines. */
__attribute__((visibility("default"))) const headrace_stage* headrace_plugin(void);

#ifdef __cplusplus
}
#endif
#endif
