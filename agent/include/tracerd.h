/* The C API of tracerd's agent. Link with -ltracerd.
 *
 * Every function may be called from any thread, with or without a daemon. None fails, prints or
 * changes errno. Once the process is attached, the calls that take a tracerd_name or a tracerd_span
 * do not block, and are safe in a signal handler.
 */
#ifndef TRACERD_H_
#define TRACERD_H_

#include <stddef.h> /* NOLINT(modernize-deprecated-headers): this is C */
#include <stdint.h> /* NOLINT(modernize-deprecated-headers) */

#ifdef __cplusplus
extern "C" {
#endif

#define TRACERD_API __attribute__((visibility("default")))

/* An interned name. It stays valid for the life of the process, and in forked children. */
typedef uint32_t tracerd_name;

/* An open span, or 0 if it is not being recorded. */
typedef uint64_t tracerd_span;

typedef enum tracerd_kind {
  /* A stretch of the program. Recorded by every capture. */
  TRACERD_SPAN = 0,
  /* A framework's operator: recorded with `ops`, and credited with the kernels that it launches. */
  TRACERD_OP = 1,
  /* A span that overlaps others freely, such as a request. It has no parent and no children. */
  TRACERD_ASYNC = 2
} tracerd_kind;

/* Attaches the process, so that a daemon can see it. The first event does so too. It starts one
 * thread. With TRACERD=0 in the environment nothing attaches. */
TRACERD_API void tracerd_init(void);

/* Nonzero while a capture wants this process's spans. Use it to skip building a name. */
TRACERD_API int tracerd_active(void);

/* Intern a name once and keep the result. The text is copied, up to 16 KiB. */
TRACERD_API tracerd_name tracerd_intern(const char* text);
TRACERD_API tracerd_name tracerd_intern_n(const char* text, size_t length);

/* Ending a span also ends those still open inside it. A span may end on another thread. */
TRACERD_API tracerd_span tracerd_begin(tracerd_name name, tracerd_kind kind);
TRACERD_API void tracerd_end(tracerd_span span);

/* A debug handle is the framework's own number for a place in a model, or -1 for none. It is
 * resolved when the trace is read, so the span costs no more than another. */
TRACERD_API tracerd_span tracerd_begin_with_handle(tracerd_name name, tracerd_kind kind,
                                                   int64_t debug_handle);

/* Says what a handle stands for, at any time before a capture ends. `module` is a path such as
 * "encoder.0" or a hierarchy such as "TOP(Net)::forward.head(Head)::forward.". `stack_trace` has
 * lines such as `File "net.py", line 7, in forward`, outermost first. Either may be NULL. */
TRACERD_API void tracerd_describe_handle(int64_t debug_handle, const char* module,
                                         const char* stack_trace);

TRACERD_API void tracerd_instant(tracerd_name name);
TRACERD_API void tracerd_counter(tracerd_name name, double value);

/* Marks the end of one step of the job's main loop. */
TRACERD_API void tracerd_step(void);

/* While nothing is recorded, a span costs its caller one load and one branch. Only these inline
 * forms should read the flag. `(tracerd_begin)(...)` and pointers reach the functions above. */
TRACERD_API extern int tracerd_armed;
#define TRACERD_IS_ARMED() __builtin_expect(__atomic_load_n(&tracerd_armed, __ATOMIC_RELAXED), 0)

static __inline__ tracerd_span tracerd_inline_begin(tracerd_name name, tracerd_kind kind) {
  return TRACERD_IS_ARMED() ? tracerd_begin(name, kind) : 0;
}
static __inline__ void tracerd_inline_end(tracerd_span span) {
  if (span != 0) tracerd_end(span);
}
#define tracerd_begin(...) tracerd_inline_begin(__VA_ARGS__)
#define tracerd_end(...) tracerd_inline_end(__VA_ARGS__)

#ifdef __cplusplus
}
#endif

#endif /* TRACERD_H_ */
