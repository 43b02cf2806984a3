// Puts several notes on one source into one, so that none hides another.
#pragma once

#include <string>
#include <string_view>

#include "proto/sources.h"

namespace tracerd::model {

// Whether it only says that the process could not have used a GPU.
inline bool SaysNothingIsMissing(std::string_view note) {
  return note == kNoDriverNote || note == kForkedNote;
}

inline void AddNote(std::string& notes, std::string_view note) {
  constexpr size_t kEnoughBytes = 2048;
  if (notes.empty() || (SaysNothingIsMissing(notes) && !SaysNothingIsMissing(note))) {
    notes = note;
  } else if (!SaysNothingIsMissing(note) && notes.find(note) == std::string::npos &&
             notes.size() < kEnoughBytes) {
    notes.append("; also, ").append(note);
  }
}

}  // namespace tracerd::model
