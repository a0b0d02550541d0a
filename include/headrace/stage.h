/* The interface for a stage of your own, in C, C++ or CUDA. docs/plugins.md has an example.
 *
 * A stage that was built against this header keeps working with later releases: structures only
 * grow at their ends, and `abi` says which members a stage has. A stage need not link Headrace. */
#ifndef HEADRACE_STAGE_H
#define HEADRACE_STAGE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HEADRACE_STAGE_ABI 1
#define HEADRACE_MOST_AXES 16

struct CUstream_st; /* cudaStream_t points to this. */

/* The element type and shape of a frame. */
typedef struct headrace_type {
  const char* dtype; /* NumPy's name for the type, such as "uint16". */
  uint32_t axes;
  uint64_t shape[HEADRACE_MOST_AXES];
  /* Nonzero if some values may be marked invalid. The mark is NaN, a signed type's lowest value
   * or an unsigned type's highest. */
  uint32_t marks_invalid;
} headrace_type;

/* This structure, and all that it points to, stay valid until the stage is closed. */
typedef struct headrace_setup {
  void* context; /* The `context` of the headrace_stage. */
  const headrace_type* input;
  /* For each of the stage's `options`, the text that the pipeline file gives it, or NULL. The
   * items of a list are separated by commas. */
  const char* const* values;
  const char* folder; /* The pipeline file's folder. Resolve relative paths against it. */
  uint32_t field_count;
  const char* const* fields; /* The names in layout.keep. */
  /* `gpu` and `most_frames`, the size of the largest batch, are valid from `open` on. */
  int32_t gpu; /* The CUDA device, which is current; or -1 for the CPU. */
  uint32_t most_frames;
} headrace_setup;

typedef struct headrace_range {
  uint64_t offset;
  uint64_t size;
} headrace_range;

typedef struct headrace_frame {
  uint64_t id;
  int64_t received_ns; /* Nanoseconds since 1970. */
  uint32_t restarts;
  uint32_t missing_count;        /* 0 if the frame is complete. */
  const headrace_range* missing; /* The input bytes that lost packets affected. */
  /* The values of the kept fields, in the order of headrace_setup's `fields`. */
  const uint64_t* fields;
} headrace_frame;

/* The frames of a batch lie back to back. On a GPU, `input`, `output`, `kept` and `reject` are
 * device memory. */
typedef struct headrace_batch {
  uint32_t count;
  const void* input;
  void* output;
  /* One value for each frame. It is 0 if an earlier stage has vetoed the frame, whose input is
   * then undefined. */
  const uint32_t* kept;
  /* One value for each frame, initially 0. Write any other value to veto that frame. It is NULL
   * without HEADRACE_STAGE_VETOES. */
  uint32_t* reject;
  const headrace_frame* const* frames; /* Host memory, valid only during the call. */
  /* Queue all work on this stream, and do not wait for it. It is NULL on the CPU. */
  struct CUstream_st* stream;
} headrace_batch;

enum {
  HEADRACE_STAGE_CPU = 1,
  HEADRACE_STAGE_CUDA = 2,
  HEADRACE_STAGE_VETOES = 4,
  /* A lost input element affects only the output element at the same position. Without this
   * flag, the whole output of an incomplete frame is blanked and counts as missing. */
  HEADRACE_STAGE_KEEPS_PLACES = 8,
  /* The stage only reads its input. Frames pass on unchanged, without a copy, and `output` is
   * NULL. */
  HEADRACE_STAGE_READS_ONLY = 16
};

/* Each function but `close` returns NULL on success, or an error message that ends the run. The
 * functions must not throw, and are called by one thread at a time. All but `process` may be
 * NULL. */
typedef struct headrace_stage {
  uint32_t abi; /* HEADRACE_STAGE_ABI */
  uint32_t flags;
  /* The keys that the pipeline file may give the stage, followed by NULL. */
  const char* const* options;
  /* Checks the input and the options, and sets the output's type, which starts as the input's. */
  const char* (*plan)(const headrace_setup* setup, headrace_type* output);
  /* Allocates what the stage needs, before the first packet. `*state` starts as `context`. */
  const char* (*open)(const headrace_setup* setup, void** state);
  /* Processes one batch. Batches come in order. It must write every output byte of each frame
   * that it keeps. */
  const char* (*process)(void* state, const headrace_batch* batch);
  /* Frees the state. It is called only if `open` succeeded, after the stream's work has
   * finished. */
  void (*close)(void* state);
  void* context;
} headrace_stage;

/* A plugin's shared library defines this function, which returns its stage. */
__attribute__((visibility("default"))) const headrace_stage* headrace_plugin(void);

#ifdef __cplusplus
}
#endif
#endif
