// The events of a server. Each sort lies on tracks of its own category, and has its facts as
// arguments.
//
// A request lasts from its arrival to the end of its response, and is named after its route. In a
// turn, a thread works for one task; the event's stack is where that task then waits. A batch is
// work for several requests, of which an engine or the user has told.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "proto/stored_values.h"
#include "trace/model/args.h"

namespace tracerd::model {

inline constexpr std::string_view kRequestCategory = "request";
inline constexpr std::string_view kTurnCategory = "turn";
inline constexpr std::string_view kBatchCategory = "batch";

using abi::RequestKind;

struct RequestFacts {
  uint64_t key = 0;  // unique in its process
  RequestKind kind = RequestKind::kOwn;
  int64_t size = 0;        // the bytes of its body, or the tokens of its prompt
  int64_t status = 0;      // 0 until the response has begun
  int64_t first_byte = 0;  // from its start to then
  int64_t preemptions = 0;
  // The caller's, in hexadecimal.
  std::string trace_id;
  std::string parent_id;

  bool is_engines() const {
    return kind == RequestKind::kEngine || kind == RequestKind::kGeneration;
  }
  // Its `path` or `id`, and the user's other attributes, are named arguments beside these.
  void AddTo(ArgsBuilder& args) const;
  static RequestFacts Of(Args args);
};

// Stored in files: only append.
enum class TurnKind : uint8_t {
  kStep,  // of an asyncio task
  kPoolJob,
  kThread,  // a request has the thread to itself
};

struct TurnFacts {
  TurnKind kind = TurnKind::kStep;
  // Tasks are known by their addresses, which are used again once they have ended.
  uint64_t task = 0;
  uint64_t waker = 0;
  uint64_t request = 0;   // a key
  int64_t ready_for = 0;  // how long before its start it could have run
  bool is_last = false;
  std::string error;  // the type of the exception that ended the task

  void AddTo(ArgsBuilder& args) const;
  static TurnFacts Of(Args args);
};

struct BatchMember {
  uint64_t request = 0;  // a key, or 0
  int64_t tokens = 0;
  bool prefills = false;
  bool gets_token = false;
};

void AddMembers(const std::vector<BatchMember>& members, ArgsBuilder& args);
std::vector<BatchMember> MembersOf(Args args);

// The same for all requests of one kind: each number, hexadecimal id and UUID becomes "N".
std::string RequestFamily(std::string_view name);

// Such as "GET". Empty unless it is a method and a path.
std::string_view MethodOfRoute(std::string_view route);

// The same for all paths that differ only in ids. `pattern` is the framework's, such as
// "/users/{name}", or empty. It may lack the prefix under which its router is mounted.
std::string RouteOfPath(std::string_view path, std::string_view pattern);

}  // namespace tracerd::model
