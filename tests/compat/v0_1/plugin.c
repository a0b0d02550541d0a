/* A plugin as a user of release 0.1 wrote it. It multiplies uint16 frames into flat int32 ones,
 * vetoes one id, and writes all that the relay tells it to seen.jsonl beside the pipeline file. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stage.h"

enum { FACTOR, VETO, LIST, ABSENT };
static const char* const options[] = {"factor", "veto", "list", "absent", NULL};
static int context;

typedef struct {
  const headrace_setup* setup;
  FILE* seen;
} State;

static uint64_t elements_of(const headrace_type* type) {
  uint64_t elements = 1;
  for (uint32_t axis = 0; axis < type->axes; ++axis) elements *= type->shape[axis];
  return elements;
}

static const char* plan(const headrace_setup* setup, headrace_type* output) {
  if (setup->values[FACTOR] == NULL) return "the plugin needs its factor";
  if (strcmp(output->dtype, "uint16") != 0) return "the output is no copy of a uint16 input";
  output->dtype = "int32";
  output->axes = 1;
  output->shape[0] = elements_of(setup->input);
  output->marks_invalid = 1;
  return NULL;
}

static const char* open_stage(const headrace_setup* setup, void** state) {
  if (*state != &context || setup->context != &context) return "the context was lost";
  if (setup->values[ABSENT] != NULL) return "an absent option has a value";
  char path[4096];
  if (snprintf(path, sizeof path, "%s/seen.jsonl", setup->folder) >= (int)sizeof path)
    return "the folder's name is too long";
  static State own;
  own.setup = setup;
  own.seen = fopen(path, "w");
  if (own.seen == NULL) return "the plugin cannot write to the pipeline's folder";
  *state = &own;
  const headrace_type* input = setup->input;
  fprintf(own.seen,
          "{\"dtype\": \"%s\", \"axes\": %" PRIu32 ", \"shape\": [%" PRIu64 ", %" PRIu64
          "], \"marks_invalid\": %" PRIu32 ", \"list\": \"%s\", \"gpu\": %" PRId32
          ", \"most_frames\": %" PRIu32 "}\n",
          input->dtype, input->axes, input->shape[0], input->shape[1], input->marks_invalid,
          setup->values[LIST], setup->gpu, setup->most_frames);
  return NULL;
}

static void describe(const State* own, const headrace_frame* frame, uint32_t kept) {
  fprintf(own->seen,
          "{\"id\": %" PRIu64 ", \"received_ns\": %" PRId64 ", \"restarts\": %" PRIu32
          ", \"kept\": %d, \"missing\": [",
          frame->id, frame->received_ns, frame->restarts, kept != 0);
  for (uint32_t i = 0; i < frame->missing_count; ++i) {
    const headrace_range lost = frame->missing[i];
    fprintf(own->seen, "%s[%" PRIu64 ", %" PRIu64 "]", i > 0 ? ", " : "", lost.offset, lost.size);
  }
  fprintf(own->seen, "]");
  for (uint32_t i = 0; i < own->setup->field_count; ++i)
    fprintf(own->seen, ", \"%s\": %" PRIu64, own->setup->fields[i], frame->fields[i]);
  fprintf(own->seen, "}\n");
}

static const char* process(void* state, const headrace_batch* batch) {
  const State* own = state;
  if (batch->stream != NULL) return "there is a stream on the CPU";
  const int32_t factor = (int32_t)strtol(own->setup->values[FACTOR], NULL, 10);
  const uint64_t vetoed = strtoull(own->setup->values[VETO], NULL, 10);
  const uint64_t elements = elements_of(own->setup->input);
  const uint16_t* input = batch->input;
  int32_t* output = batch->output;
  for (uint32_t frame = 0; frame < batch->count; ++frame) {
    describe(own, batch->frames[frame], batch->kept[frame]);
    if (batch->kept[frame] == 0) continue;
    if (batch->frames[frame]->id == vetoed) batch->reject[frame] = 1;
    for (uint64_t i = frame * elements; i < (frame + 1) * elements; ++i)
      output[i] = factor * input[i];
  }
  return NULL;
}

static void close_stage(void* state) {
  const State* own = state;
  fprintf(own->seen, "\"closed\"\n");
  fclose(own->seen);
}

const headrace_stage* headrace_plugin(void) {
  static const headrace_stage stage = {
      .abi = HEADRACE_STAGE_ABI,
      .flags = HEADRACE_STAGE_CPU | HEADRACE_STAGE_VETOES | HEADRACE_STAGE_KEEPS_PLACES,
      .options = options,
      .plan = plan,
      .open = open_stage,
      .process = process,
      .close = close_stage,
      .context = &context};
  return &stage;
}
