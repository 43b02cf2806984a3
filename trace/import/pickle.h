// Reads a Python pickle as data. One that names a class or a function is refused, so nothing runs.
#pragma once

#include <string_view>

#include "base/status.h"
#include "trace/model/args.h"

namespace tracerd::importer {

// Puts its value. Tuples become lists, and a dictionary's keys text. An error's message is a clause
// that follows "cannot read FILE: ".
absl::Status ReadPickle(std::string_view bytes, model::ArgsBuilder& out);

}  // namespace tracerd::importer
