// tracectl's commands. Each has a file, with its flags and its help.
//
// Results go to stdout; progress and warnings go to stderr.
#pragma once

#include "client/flags/command_line.h"

namespace tracerd::commands {

void AddAttachCommand(flags::CommandLine& line);
void AddRunCommand(flags::CommandLine& line);
void AddStartCommand(flags::CommandLine& line);
void AddStopCommand(flags::CommandLine& line);
void AddServePythonCaptureCommand(flags::CommandLine& line);
void AddSnapshotCommand(flags::CommandLine& line);
void AddStacksCommand(flags::CommandLine& line);
void AddTopCommand(flags::CommandLine& line);
void AddPsCommand(flags::CommandLine& line);
void AddStatusCommand(flags::CommandLine& line);
void AddListCommand(flags::CommandLine& line);
void AddJobsCommand(flags::CommandLine& line);
void AddGetCommand(flags::CommandLine& line);
void AddRmCommand(flags::CommandLine& line);
void AddDoctorCommand(flags::CommandLine& line);
void AddInfoCommand(flags::CommandLine& line);
void AddSummaryCommand(flags::CommandLine& line);
void AddExplainCommand(flags::CommandLine& line);
void AddRequestsCommand(flags::CommandLine& line);
void AddDiffCommand(flags::CommandLine& line);
void AddReportCommand(flags::CommandLine& line);
void AddTreeCommand(flags::CommandLine& line);
void AddQueryCommand(flags::CommandLine& line);
void AddExportCommand(flags::CommandLine& line);
void AddOpenCommand(flags::CommandLine& line);

}  // namespace tracerd::commands
