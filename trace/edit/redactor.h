// Takes out of a trace what says who ran it and where.
#pragma once

#include <string>
#include <string_view>

#include "trace/edit/name_set.h"
#include "trace/model/args.h"
#include "trace/store/trace.h"

namespace tracerd::edit {

class Redactor {
 public:
  // Learns the names of the trace's host and users, to remove them wherever else they occur.
  void Study(store::Trace& trace);

  // Paths lose their directories, and those names become "host" and "user".
  std::string Text(std::string_view text) const;
  // The same for each text and name in them. At any depth, members named like "hostname" are
  // dropped.
  void AddRedacted(model::Args args, model::ArgsBuilder& out) const;

  void Redact(model::TraceInfo& info) const;
  void Redact(model::Process& process) const;

 private:
  void PutRedacted(model::Value value, model::ArgsBuilder& out) const;
  void FindUsers(std::string_view text);
  void FindUsersInAttributes(store::Trace& trace);

  NameSet hosts_;
  NameSet users_;
};

}  // namespace tracerd::edit
