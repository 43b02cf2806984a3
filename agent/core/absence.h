#pragma once

namespace tracerd::agent {

// Tells `tracectl run`, if this process is under one, that it could not attach. Never blocks.
void ReportAbsence();

}  // namespace tracerd::agent
