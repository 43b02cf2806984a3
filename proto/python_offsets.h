// Where CPython keeps its frames, by minor version, for 64-bit builds with the GIL.
//
// To add a version, take `offsetof` of the fields named below from its own headers
// (`internal/pycore_frame.h`, from 3.14 `internal/pycore_interpframe_structs.h`).
#pragma once

#include <array>
#include <cstdint>

namespace tracerd::abi {

inline constexpr int kAbsent = -1;

struct PythonOffsets {
  int minor;
  int thread_frame;  // PyThreadState: frame, cframe or current_frame
  int cframe_frame;  // _PyCFrame: current_frame
  int frame_caller;  // f_back or previous
  int frame_code;    // f_code or f_executable, whose low bits are tags from 3.14
  // prev_instr or instr_ptr; in 3.10 f_lasti, an int that counts 2-byte instructions.
  int frame_instruction;
  int frame_owner;        // owner; from kFirstInterpreterOwner up, the frame runs no Python code
  int code_instructions;  // co_code_adaptive
  int code_file;          // co_filename
  int code_name;          // co_name
  int code_first_line;    // co_firstlineno
  int code_arguments;     // co_argcount
  int frame_locals;       // localsplus, whose low bits are tags from 3.14
  int thread_id;          // native_thread_id; in 3.10 thread_id, a pthread_t
  int thread_profiler;    // c_profilefunc
  int thread_exception;   // exc_info
  int exception_value;    // _PyErr_StackItem: exc_value

  // For the sampler, which cannot call the interpreter.
  int runtime_interpreter;         // _PyRuntimeState: interpreters.main
  int runtime_running;             // gilstate.tstate_current
  int interpreter_threads;         // tstate_head or threads.head; else see kRuntimeThreadsOffset
  int thread_status;               // _status
  int code_lines;                  // co_linetable
  int ascii_data;                  // sizeof(PyASCIIObject)
  int text_data;                   // sizeof(PyCompactUnicodeObject)
  int runtime_debugger = kAbsent;  // _Py_DebugOffsets: debugger_support
};

inline constexpr int kFirstInterpreterOwner = 3;

// The same in every version.
inline constexpr int kObjectType = 8;             // ob_type
inline constexpr int kObjectSize = 16;            // ob_size, or a str's length
inline constexpr int kBytesData = 32;             // ob_sval
inline constexpr int kTextState = 32;             // state
inline constexpr int kThreadNext = 8;             // next
inline constexpr int kTypeName = 24;              // tp_name
inline constexpr int kTypeDealloc = 48;           // tp_dealloc
inline constexpr int kTypeVectorcallOffset = 56;  // tp_vectorcall_offset
inline constexpr int kBuiltinDefinition = 16;     // m_ml
inline constexpr int kBuiltinSelf = 24;           // m_self
inline constexpr int kDescriptorDefinition = 40;  // d_method
inline constexpr int kMethodFunction = 16;        // im_func
inline constexpr int kMethodSelf = 24;            // im_self
inline constexpr int kCellContent = 16;           // ob_ref
inline constexpr int kWrappedGenerator = 16;      // ags_gen, agt_gen or cw_coroutine

inline constexpr uint32_t kThreadIsActive = 0x10;  // in _status
// From 3.13 _PyRuntime begins with a table for debuggers.
inline constexpr int kRuntimeIsFreeThreaded = 16;  // free_threaded
inline constexpr int kRuntimeThreadsOffset = 72;   // interpreter_state.threads_head

inline constexpr std::array kPythonOffsets = {
    PythonOffsets{10,  24,  kAbsent, 24,  32, 96, kAbsent, kAbsent, 104,     112, 40, 16,
                  352, 176, 56,      144, 8,  40, 568,     8,       kAbsent, 120, 48, 72},
    PythonOffsets{11, 56,  8,  48,  32, 56, 69,  184, 112,     120, 72, 56,
                  72, 160, 64, 120, 0,  48, 576, 16,  kAbsent, 136, 48, 72},
    PythonOffsets{12, 56,  0,  8,   0, 56, 70,      192, 112, 120, 68, 52,
                  72, 144, 64, 104, 0, 48, kAbsent, 72,  24,  136, 40, 56},
    PythonOffsets{13, 72,  kAbsent, 8,   0, 56,  70,      200,     112, 120, 68, 52,
                  72, 160, 80,      120, 0, 640, kAbsent, kAbsent, 32,  136, 40, 56},
    PythonOffsets{14,  72, kAbsent, 8, 0,   56,      74,      208, 112, 120, 68, 52, 80,
                  160, 80, 120,     0, 816, kAbsent, kAbsent, 32,  136, 40,  56, 712},
    PythonOffsets{15,  72,  kAbsent, 8, 0,   56,      74,      208, 112, 120, 68, 52, 80,
                  184, 104, 144,     0, 944, kAbsent, kAbsent, 32,  136, 40,  56, 840},
};

// Null for a version that we do not know.
constexpr const PythonOffsets* FindPythonOffsets(int64_t minor) {
  for (const PythonOffsets& row : kPythonOffsets) {
    if (row.minor == minor) return &row;
  }
  return nullptr;
}

}  // namespace tracerd::abi
