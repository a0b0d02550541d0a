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

#define HEADRACE_STAGE_ABI 2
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
  /* Version 2, and only in the output of a stage with HEADRACE_STAGE_GIVES_RESULTS: the names of
   * the fields that the stage adds to each frame, followed by NULL. */
  const char* const* added_fields;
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
  const char* const* fields; /* The names of the fields of each input frame. */
  /* `gpu` and `most_frames`, the size of the largest batch, are valid from `open` on. For a stage
   * with HEADRACE_STAGE_GIVES_RESULTS, `gpu` is valid in `plan` too. */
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
  /* Version 2: how many frames the stream had lost before this one. */
  uint64_t lost_before;
} headrace_frame;

/* Version 2: one output frame of a stage with HEADRACE_STAGE_GIVES_RESULTS. It starts with the id,
 * time and fields of its first input frame, and the stage may change each member.
 *
 * A result is incomplete if any of its input frames was, if frames were lost between them, or if
 * the stage calls `mark_missing`. A frame that was lost between them lacks all its elements. */
typedef struct headrace_result {
  uint64_t id; /* Ids must rise from result to result, except at a restart. */
  int64_t received_ns;
  /* The input's fields, and then `added_fields`, which start as 0. */
  uint64_t* fields;
  /* Set this to nonzero if the stage has allowed for what its input lacked. The relay then blanks
   * only what `mark_missing` names. Otherwise the stage's flags say what a loss spoils. It has
   * no effect with HEADRACE_STAGE_READS_ONLY, since such a stage cannot fill in what is lacking. */
  uint32_t handles_loss;
} headrace_result;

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

  /* The rest is version 2, for a stage with HEADRACE_STAGE_GIVES_RESULTS. Such a stage sees no
   * vetoed frame, and the frames of one batch have the same `restarts`. `output` and `reject` have
   * an entry for each result, in the order of the calls of `add_result`. */
  uint32_t most_results; /* It is above `count`, so that a sum from an earlier batch fits too. */
  /* Declares the next output frame, which is made from the oldest `frames` input frames that no
   * result has taken yet. Those may be from earlier batches. The result is valid until the stage's
   * function returns. If there are not that many frames, or no room, this returns NULL and the run
   * ends with an error. `batch` must be the pointer that the stage's function got. With
   * HEADRACE_STAGE_READS_ONLY, each result takes one frame of this batch. */
  headrace_result* (*add_result)(const struct headrace_batch* batch, uint32_t frames);
  /* Says that these bytes of a result have no valid values. The relay blanks them, and consumers
   * find them in `missing`. A size of 0 blanks nothing, but makes the result incomplete. */
  void (*mark_missing)(headrace_result* result, uint64_t offset, uint64_t size);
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
  HEADRACE_STAGE_READS_ONLY = 16,
  /* Version 2: the stage declares each output frame with `add_result`. It may thus handle loss
   * itself, set fields, and give fewer frames than it takes. It runs on a thread of its own, so it
   * may take its time, even on a GPU. */
  HEADRACE_STAGE_GIVES_RESULTS = 32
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
  /* Version 2, with HEADRACE_STAGE_GIVES_RESULTS: gives the results that the stage still holds. It
   * gets a batch of no frames, at the end of the stream, before the first frame after a restart,
   * and before each event. It is called again if it fills `most_results` and leaves frames untaken.
   * Input frames that no result has taken by then count as vetoed. */
  const char* (*flush)(void* state, const headrace_batch* batch);
} headrace_stage;

/* A plugin's shared library defines this function, which returns its stage. */
__attribute__((visibility("default"))) const headrace_stage* headrace_plugin(void);

#ifdef __cplusplus
}
#endif
#endif
