/* A span as two LTTng-UST events, the peer of the C API. `spans cost` loads it. */
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "tests/bench/lttng_span.h"

void WriteLttngSpans(int count) {
  for (int i = 0; i < count; ++i) {
    lttng_ust_tracepoint(bench, begin, 1);
    lttng_ust_tracepoint(bench, end);
  }
}

int IsLttngRecording(void) { return lttng_ust_tracepoint_enabled(bench, begin); }
