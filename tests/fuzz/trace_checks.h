#pragma once

#include "trace/store/trace.h"

namespace tracerd::fuzz {

// For a trace that tracerd wrote, whatever it was fed: every block reads, its text is UTF-8, its
// arguments are strict JSON, and its summary counts the events that its index does.
void RequireSound(store::Trace& trace);

}  // namespace tracerd::fuzz
