// What daemons answer, for people.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "proto/tracerd.pb.h"

namespace tracerd::output {

std::string StateName(const v1::Capture& capture);
// Such as "1,024 events from 3 processes".
std::string DescribeCapture(const v1::Capture& capture);
// To stderr: warnings that are not in `already_said`, losses and unavailable sources.
void ReportTrouble(const v1::Capture& capture, const std::set<std::string>& already_said = {});

std::string DescribeRefused(const v1::RefusedProcess& refused, bool with_host);
void PrintProcesses(const v1::ListProcessesResponse& response, bool with_hosts);
void PrintCaptures(const std::vector<v1::Capture>& captures, bool with_hosts);
void PrintStatus(const v1::GetStatusResponse& status, const std::string& runtime_dir);

}  // namespace tracerd::output
