/* Lets a Python program say which of its stretches callgrind is to count. */
#include <valgrind/callgrind.h>

void BeginCounting(void) { CALLGRIND_START_INSTRUMENTATION; }
void ResetCount(void) { CALLGRIND_ZERO_STATS; }
void WriteCount(const char* name) { CALLGRIND_DUMP_STATS_AT(name); }
