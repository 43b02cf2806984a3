// Reaches the CPython in this process without linking to it.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "proto/python_offsets.h"

namespace tracerd::agent::python {

// PyMethodDef, of the stable ABI.
struct MethodDefinition {
  static constexpr int kTakesTupleAndDict = 0x3;  // METH_VARARGS | METH_KEYWORDS
  static constexpr int kTakesOne = 0x8;           // METH_O
  static constexpr int kTakesArray = 0x80;        // METH_FASTCALL

  template <typename Function>
  MethodDefinition(const char* its_name, Function* its_function, int its_flags)
      : name(its_name), function(reinterpret_cast<void*>(its_function)), flags(its_flags) {}

  const char* name;
  void* function;
  int flags;
  const char* documentation = nullptr;
};

// CPython's functions and objects. interpreter.cc has their real names.
struct Api {
  // These need no GIL, for objects that are kept alive and unchanged.
  void* (*this_thread_state)();
  void* (*running_thread_state)();
  int (*line_of_offset)(void* code, int offset);
  ssize_t (*text_length)(void* text);
  uint32_t (*text_character)(void* text, ssize_t index);
  ssize_t (*tuple_size)(void* tuple);
  void* (*tuple_item)(void* tuple, ssize_t index);
  int (*take_gil)();
  int (*is_finalizing)();
  unsigned long (*flags_of_type)(void* type);

  void (*return_gil)(int state);
  void* (*pause_thread)();
  void (*resume_thread)(void* thread);
  void* (*main_interpreter)();
  void* (*this_interpreter)();
  void* (*first_thread)(void* interpreter);
  void* (*next_thread)(void* thread);
  void (*add_reference)(void* object);
  void (*drop_reference)(void* object);
  void (*clear_error)();
  int (*stop_collecting)();
  int (*start_collecting)();
  void* (*get_attribute)(void* object, const char* name);
  void* (*get_dict)(void* object, void* unused);
  void* (*sys_attribute)(const char* name);
  void* (*call)(void* callable, void* arguments, void* keywords);
  void* (*call_method)(void* object, const char* name, const char* format, ...);
  int (*is_true)(void* object);
  int (*is_subtype)(void* type, void* base);
  long (*to_long)(void* number);
  ssize_t (*list_size)(void* list);
  void* (*list_item)(void* list, ssize_t index);
  void* (*dict_item)(void* dict, const char* key);
  int (*dict_next)(void* dict, ssize_t* position, void** key, void** value);
  void* (*make_function)(MethodDefinition* definition, void* self, void* module);
  void* (*make_method)(void* function, void* self);
  void* (*make_weak_reference)(void* object, void* callback);
  int (*set_dict_item)(void* dict, const char* key, void* value);
  void* (*intern_text)(const char* text);
  void* (*attribute)(void* object, void* name);
  int (*is_instance)(void* object, void* types);
  void* (*build)(const char* format, ...);
  void* (*copy_tuple)(void* tuple, ssize_t from, ssize_t to);
  void* (*join)(void* first, void* second);
  void* (*from_unsigned)(unsigned long long number);
  unsigned long long (*to_unsigned)(void* number);
  const char* (*utf8_of)(void* text, ssize_t* size);
  int (*bytes_of)(void* bytes, char** data, ssize_t* size);
  void (*take_error)(void** type, void** value, void** traceback);
  void (*restore_error)(void* type, void* value, void* traceback);
  int (*get_variable)(void* variable, void* otherwise, void** value);
  void* (*set_variable)(void* variable, void* value);
  int (*reset_variable)(void* variable, void* token);
  void* (*code_of_frame)(void* frame);

  void* runtime;
  void* none;
  void* builtin_type;
  void* builtin_method_type;
  void* cell_type;
  void* code_type;
  void* descriptor_type;
  void* method_type;
  void* module_type;  // of what `import` gives
  void* text_type;
};

inline Api api;
inline abi::PythonOffsets offsets;

// Fills in the two above. False if this version is unknown; nothing else here may then be used.
bool FindInterpreter(int python_minor);

// The field of type T at `offset` in one of the interpreter's structs.
template <typename T>
T& Field(void* object, ptrdiff_t offset) {
  return *reinterpret_cast<T*>(static_cast<char*>(object) + offset);
}

inline void* TypeOf(void* object) { return Field<void*>(object, abi::kObjectType); }
inline const char* NameOfType(void* type) { return Field<const char*>(type, abi::kTypeName); }
inline bool IsA(void* object, void* type) { return api.is_subtype(TypeOf(object), type) != 0; }

inline void* NewNone() {
  api.add_reference(api.none);
  return api.none;
}

inline bool HoldsMainGil() {
  void* thread = api.this_thread_state();
  return thread != nullptr && thread == api.running_thread_state() &&
         api.this_interpreter() == api.main_interpreter();
}

// During finalization, CPython ends a thread that asks for the GIL by unwinding its stack. So a
// destructor may run without the GIL.
inline bool MayCleanUp() { return api.is_finalizing() == 0; }

// Owns the new reference that a call returned. If the call failed, its error is dropped.
class Owned {
 public:
  explicit Owned(void* object) : object_(object) {
    if (object == nullptr) api.clear_error();
  }
  Owned(Owned&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Owned& operator=(Owned&&) = delete;
  ~Owned() {
    if (object_ != nullptr && MayCleanUp()) api.drop_reference(object_);
  }

  static Owned Share(void* object) {
    api.add_reference(object);
    return Owned(object);
  }
  void* get() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  void* object_;
};

// A new dict with a built-in function for each definition, which must live for ever.
void* MakeFunctions(std::span<MethodDefinition> definitions);

// Needs no GIL. A text that is too long for `buffer` keeps its end.
std::string_view ToUtf8(void* text, std::span<char> buffer);
using TextBuffer = std::array<char, 1024>;

}  // namespace tracerd::agent::python
