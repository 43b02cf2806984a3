#include "trace/job/place.h"

#include <fmt/format.h>

namespace tracerd::job {

std::string ShortPlace(const Place& place) {
  if (place.empty()) return "";
  return fmt::format("{}:{}", place.file.substr(place.file.rfind('/') + 1), place.line);
}

std::string FunctionAndPlace(const Place& place) {
  const bool is_named = !place.function.empty() && place.function != "<module>";
  return is_named ? place.function + ", " + ShortPlace(place) : ShortPlace(place);
}

}  // namespace tracerd::job
