// Takes out of a trace what says who ran it and where.
#pragma once

#include <string>
#include <string_view>

#include "trace/edit/name_set.h"
#include "trace/store/trace.h"

namespace tracerd::edit {

class Redactor {
 public:
  // Learns the names of the trace's host and users, to remove them wherever else they occur.
  void Study(const store::Trace& trace);

  // Paths lose their directories, and those names become "host" and "user".
  std::string Text(std::string_view text) const;
  // The same for each string and key in a value, or in an object's members. At any depth, members
  // named like "hostname" are dropped.
  std::string Json(std::string_view json) const;

  void Redact(model::TraceInfo& info) const;
  void Redact(model::Process& process) const;

 private:
  void FindUsers(std::string_view text);

  NameSet hosts_;
  NameSet users_;
};

}  // namespace tracerd::edit
