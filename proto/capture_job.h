#pragma once

#include <algorithm>
#include <string>

#include "proto/tracerd.pb.h"

namespace tracerd::v1 {

inline bool IsOfJob(const Capture& capture, const std::string& job) {
  return capture.job() == job || std::ranges::count(capture.job_aliases(), job) != 0;
}

}  // namespace tracerd::v1
