#include "agent/python/interpreter.h"

#include <algorithm>

#include "agent/core/find_symbol.h"
#include "proto/utf8.h"

namespace tracerd::agent::python {

bool FindInterpreter(int python_minor) {
  const abi::PythonOffsets* known = abi::FindPythonOffsets(python_minor);
  if (known == nullptr) return false;
  offsets = *known;
  bool has_all = true;
  const auto find = [&](const char* name, auto& pointer) {
    has_all = FindSymbol(RTLD_DEFAULT, name, pointer) && has_all;
  };
  find("PyGILState_GetThisThreadState", api.this_thread_state);
  find(python_minor < 13 ? "_PyThreadState_UncheckedGet" : "PyThreadState_GetUnchecked",
       api.running_thread_state);
  find("PyCode_Addr2Line", api.line_of_offset);
  find("PyUnicode_GetLength", api.text_length);
  find("PyUnicode_ReadChar", api.text_character);
  find("PyTuple_Size", api.tuple_size);
  find("PyTuple_GetItem", api.tuple_item);
  find("PyGILState_Ensure", api.take_gil);
  find("PyGILState_Release", api.return_gil);
  find("PyEval_SaveThread", api.pause_thread);
  find("PyEval_RestoreThread", api.resume_thread);
  find("PyInterpreterState_Main", api.main_interpreter);
  find("PyInterpreterState_Get", api.this_interpreter);
  find("PyInterpreterState_ThreadHead", api.first_thread);
  find("PyThreadState_Next", api.next_thread);
  find("Py_IncRef", api.add_reference);
  find("Py_DecRef", api.drop_reference);
  find("PyGC_Disable", api.stop_collecting);
  find("PyGC_Enable", api.start_collecting);
  find("PyErr_Clear", api.clear_error);
  find("PyObject_GetAttrString", api.get_attribute);
  find("PyObject_GenericGetDict", api.get_dict);
  find("PySys_GetObject", api.sys_attribute);
  find("PyObject_Call", api.call);
  find("PyObject_CallMethod", api.call_method);
  find("PyObject_IsTrue", api.is_true);
  find("PyType_IsSubtype", api.is_subtype);
  find("PyLong_AsLong", api.to_long);
  find("PyList_Size", api.list_size);
  find("PyList_GetItem", api.list_item);
  find("PyDict_GetItemString", api.dict_item);
  find("PyDict_Next", api.dict_next);
  find("PyCFunction_NewEx", api.make_function);
  find("PyWeakref_NewRef", api.make_weak_reference);
  find("PyDict_SetItemString", api.set_dict_item);
  find("PyUnicode_InternFromString", api.intern_text);
  find("PyObject_GetAttr", api.attribute);
  find("PyObject_IsInstance", api.is_instance);
  find("Py_BuildValue", api.build);
  find("PyTuple_GetSlice", api.copy_tuple);
  find("PySequence_Concat", api.join);
  find("PyLong_FromUnsignedLongLong", api.from_unsigned);
  find("PyLong_AsUnsignedLongLongMask", api.to_unsigned);
  find("PyUnicode_AsUTF8AndSize", api.utf8_of);
  find("PyBytes_AsStringAndSize", api.bytes_of);
  find("PyErr_Fetch", api.take_error);
  find("PyErr_Restore", api.restore_error);
  find("PyContextVar_Get", api.get_variable);
  find("PyContextVar_Set", api.set_variable);
  find("PyContextVar_Reset", api.reset_variable);
  find("PyFrame_GetCode", api.code_of_frame);
  find(python_minor < 13 ? "_Py_IsFinalizing" : "Py_IsFinalizing", api.is_finalizing);
  find("PyType_GetFlags", api.flags_of_type);
  find("PyMethod_New", api.make_method);
  find("_PyRuntime", api.runtime);
  find("_Py_NoneStruct", api.none);
  find("PyCFunction_Type", api.builtin_type);
  find("PyCMethod_Type", api.builtin_method_type);
  find("PyCell_Type", api.cell_type);
  find("PyCode_Type", api.code_type);
  find("PyMethodDescr_Type", api.descriptor_type);
  find("PyMethod_Type", api.method_type);
  find("PyModule_Type", api.module_type);
  find("PyUnicode_Type", api.text_type);
  return has_all;
}

void* MakeFunctions(std::span<MethodDefinition> definitions) {
  void* functions = api.build("{}");
  for (MethodDefinition& definition : definitions) {
    const Owned function(api.make_function(&definition, nullptr, nullptr));
    if (functions != nullptr && function)
      api.set_dict_item(functions, definition.name, function.get());
  }
  return functions;
}

std::string_view ToUtf8(void* text, std::span<char> buffer) {
  char* start = buffer.data() + buffer.size();
  for (ssize_t i = api.text_length(text); i-- > 0 && start - buffer.data() >= 4;) {
    const Utf8 character(api.text_character(text, i));
    start -= character.text().size();
    std::ranges::copy(character.text(), start);
  }
  return {start, buffer.data() + buffer.size()};
}

}  // namespace tracerd::agent::python
