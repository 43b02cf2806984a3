/* The C API of tracerd's agent. Link with -ltracerd.
 *
 * Every function may be called from any thread, with or without a daemon. None fails, prints or
 * changes errno. Once the process is attached, the calls that write an event do not block, and are
 * safe in a signal handler.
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

typedef enum tracerd_type {
  TRACERD_TYPE_INT = 1,    /* in `integer` */
  TRACERD_TYPE_UINT = 2,   /* in `integer`, cast from a uint64_t */
  TRACERD_TYPE_DOUBLE = 3, /* in `real` */
  TRACERD_TYPE_BOOL = 4,   /* in `integer` */
  TRACERD_TYPE_TEXT = 5    /* `length` bytes of UTF-8 at `text` */
} tracerd_type;

/* A value that belongs to one span, such as a request's id. Only its key is interned, so any number
 * of different values costs no memory. The functions below, such as tracerd_int, make one. */
typedef struct tracerd_attribute { /* NOLINT(readability-identifier-naming) */
  tracerd_name key;
  uint32_t type; /* a tracerd_type */
  int64_t integer;
  double real;
  const char* text;
  size_t length;
} tracerd_attribute;

/* Further attributes of a span are left out, as is one of an unknown type, and a longer text is cut
 * short. The trace then has a note. */
enum {
  TRACERD_MAX_ATTRIBUTES = 16, /* of one span */
  TRACERD_MAX_TEXT_BYTES = 256
};

/* What an op or a span stands for. The analyses know torch's names, and need this for any other. */
typedef enum tracerd_role {
  TRACERD_ROLE_STEP = 1,        /* lasts for one step of the main loop */
  TRACERD_ROLE_LOADER_WAIT,     /* waits for the next batch */
  TRACERD_ROLE_OPTIMIZER,       /* updates the parameters */
  TRACERD_ROLE_ZERO_GRAD,       /* clears the gradients */
  TRACERD_ROLE_BACKWARD,        /* computes them */
  TRACERD_ROLE_COMPILE,         /* compiles the model, or part of it */
  TRACERD_ROLE_EVALUATION,      /* evaluates it, between steps */
  TRACERD_ROLE_CHECKPOINT,      /* saves it, between steps */
  TRACERD_ROLE_COLLECTIVE_CALL, /* enqueues a collective */
  TRACERD_ROLE_COLLECTIVE_WAIT, /* waits for one */
  TRACERD_ROLE_COLLECTIVE,      /* lasts until one is complete */
  TRACERD_ROLE_VIEW,            /* only makes a view of a tensor */
  TRACERD_ROLE_SYNCHRONIZE,     /* waits for a device */
  TRACERD_ROLE_POLL             /* asks whether a device is done */
} tracerd_role;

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

/* The same, with `count` attributes, which are copied at once. Of two with one key, the first is
 * kept. */
TRACERD_API tracerd_span tracerd_begin_with_attributes(tracerd_name name, tracerd_kind kind,
                                                       int64_t debug_handle,
                                                       const tracerd_attribute* attributes,
                                                       size_t count);

static __inline__ tracerd_attribute tracerd_int(tracerd_name key, int64_t value) {
  const tracerd_attribute attribute = {key, TRACERD_TYPE_INT, value, 0, NULL, 0};
  return attribute;
}
static __inline__ tracerd_attribute tracerd_uint(tracerd_name key, uint64_t value) {
  const tracerd_attribute attribute = {key, TRACERD_TYPE_UINT, (int64_t)value, 0, NULL, 0};
  return attribute;
}
static __inline__ tracerd_attribute tracerd_double(tracerd_name key, double value) {
  const tracerd_attribute attribute = {key, TRACERD_TYPE_DOUBLE, 0, value, NULL, 0};
  return attribute;
}
static __inline__ tracerd_attribute tracerd_bool(tracerd_name key, int value) {
  const tracerd_attribute attribute = {key, TRACERD_TYPE_BOOL, value, 0, NULL, 0};
  return attribute;
}
static __inline__ tracerd_attribute tracerd_text(tracerd_name key, const char* text,
                                                 size_t length) {
  const tracerd_attribute attribute = {key, TRACERD_TYPE_TEXT, 0, 0, text, length};
  return attribute;
}

/* Says what a handle stands for, at any time before a capture ends. `module` is a path such as
 * "encoder.0" or a hierarchy such as "TOP(Net)::forward.head(Head)::forward.". `stack_trace` has
 * lines such as `File "net.py", line 7, in forward`, outermost first. Either may be NULL. */
TRACERD_API void tracerd_describe_handle(int64_t debug_handle, const char* module,
                                         const char* stack_trace);

/* Say what the ops and spans of that name stand for, and what the counter of that name is measured
 * in. Call once, at any time: it holds for every capture that has not ended. A name keeps the first
 * role and the first unit that it is given, and an unknown role is ignored. Like tracerd_intern,
 * these take a lock. */
TRACERD_API void tracerd_declare_role(tracerd_name name, tracerd_role role);
TRACERD_API void tracerd_declare_unit(tracerd_name name, const char* unit);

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
