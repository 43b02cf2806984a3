// How `run` and `attach` end: they save the trace, and say what is in it.
#pragma once

#include <filesystem>
#include <future>
#include <set>
#include <string>

#include "client/fleet/capture_session.h"

namespace tracerd::commands {

// Passes on those of the capture's warnings that are not in `warned`. False once it has ended.
bool FollowCapture(const fleet::CaptureSession& session, std::set<std::string>& warned);

// The first request to end gets an answer, and the second is obeyed. It needs a SignalRelay.
absl::Status WaitUntilSaved(std::future<absl::Status> saved, const fleet::CaptureSession& session);

void PrintClosingSummary(const std::filesystem::path& path);

}  // namespace tracerd::commands
