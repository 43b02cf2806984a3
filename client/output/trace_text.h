// What the commands print for people.
#pragma once

#include <cstdio>
#include <set>
#include <string>
#include <vector>

#include "proto/tracerd.pb.h"
#include "trace/analysis/summary.h"

namespace tracerd {

std::string StateName(const v1::Capture& capture);
// Such as "1,024 events from 3 processes".
std::string DescribeCapture(const v1::Capture& capture);
// To stderr: warnings that are not in `already_said`, losses and unavailable sources.
void ReportTrouble(const v1::Capture& capture, const std::set<std::string>& already_said = {});

void PrintProcesses(const v1::ListProcessesResponse& response, bool with_hosts);
void PrintCaptures(const std::vector<v1::Capture>& captures, bool with_hosts);
void PrintStatus(const v1::GetStatusResponse& status, const std::string& runtime_dir);

// Such as "code 1" or "SIGKILL".
std::string DescribeExit(const Process& process);
// Each distinct note once.
std::vector<std::string> SourceNotes(std::span<const Trace> traces);
void PrintInfo(const std::vector<Trace>& traces);
// `top` 0 prints every row.
void PrintSummary(FILE* out, const Summary& summary, GroupBy group_by, size_t top);

}  // namespace tracerd
