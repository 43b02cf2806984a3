// The part of the table of roles that knows Python's files and functions.
#pragma once

#include <cstdint>
#include <string_view>

namespace tracerd::model {

// What a thread is doing, if it has a library's frame on its stack.
enum class CodeRole : uint8_t {
  kNone,
  kModuleCall,
  kActivationCheckpoint,
  kLoaderWait,
  kLoaderFetch,
  kCollective,
  kCompile,
  kCheckpoint,
  kRecomputation,  // of activations that a checkpoint dropped
  kAnomalyDetection,
  kBackward,
  kOptimizer,
  kImport,
  kModelSetup,  // it builds a model, or loads its weights
  // It waits for a child process.
  kChildWait,
  // If this is the innermost frame and the thread is blocked, it waits for a connection or a
  // request; or for a queue, a lock or a reply.
  kNetworkWait,
  kWorkWait,
  // It runs tasks, a pool's jobs or requests. The frames above it are not part of those.
  kDispatch,
  // In the stack of a suspended task, these say what it awaits.
  kSleep,
  kLockWait,
  kSocketWait,
};

CodeRole RoleOfCode(std::string_view file, std::string_view function);

bool IsPythonFile(std::string_view file);
bool IsEventLoopFile(std::string_view file);
bool IsLoaderWorkersFile(std::string_view file);
bool IsTorchFile(std::string_view file);
bool IsInstalledFile(std::string_view file);
// Such as "transformers". Empty unless it is an installed file.
std::string_view PackageOf(std::string_view file);
// The path begins at an import root.
bool IsStandardLibrary(std::string_view path);
// A process that multiprocessing or torch.compile starts for its own needs.
bool IsHelperCommand(std::string_view command);

// A span or a function of the user's that is for evaluation, a checkpoint or compilation.
bool NamesSideWork(std::string_view name);
// A function of the user's or a framework's that writes a checkpoint.
bool NamesSaving(std::string_view function);

// A method of a lock or a semaphore that takes it.
bool NamesAcquiring(std::string_view function);

// A pattern is the whole text, unless it begins or ends with *. Patterns are separated by |.
bool Matches(std::string_view text, std::string_view patterns);

}  // namespace tracerd::model
