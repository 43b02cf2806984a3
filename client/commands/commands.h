// tracectl's commands. Each has a file, with its flags and its help.
//
// Results go to stdout; progress and warnings go to stderr.
#pragma once

#include "client/flags/command_line.h"

namespace tracerd {

void AddRunCommand(CommandLine& line);
void AddStartCommand(CommandLine& line);
void AddStopCommand(CommandLine& line);
void AddServePythonCaptureCommand(CommandLine& line);
void AddSnapshotCommand(CommandLine& line);
void AddStacksCommand(CommandLine& line);
void AddTopCommand(CommandLine& line);
void AddPsCommand(CommandLine& line);
void AddStatusCommand(CommandLine& line);
void AddListCommand(CommandLine& line);
void AddGetCommand(CommandLine& line);
void AddRmCommand(CommandLine& line);
void AddDoctorCommand(CommandLine& line);
void AddInfoCommand(CommandLine& line);
void AddSummaryCommand(CommandLine& line);
void AddExplainCommand(CommandLine& line);
void AddDiffCommand(CommandLine& line);
void AddReportCommand(CommandLine& line);
void AddTreeCommand(CommandLine& line);
void AddQueryCommand(CommandLine& line);
void AddExportCommand(CommandLine& line);
void AddOpenCommand(CommandLine& line);

}  // namespace tracerd
