// What a trace says besides its events. All text is valid UTF-8.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tracerd::model {

struct Interval {
  int64_t start = 0;
  int64_t end = 0;

  int64_t length() const { return end - start; }
  bool operator==(const Interval&) const = default;
};

// Stored in files: only append.
enum class TrackKind : uint8_t {
  kThread,    // a thread's ops, spans, instants, counters and steps
  kCalls,     // its CUDA calls, which are reported late
  kStream,    // one stream's kernels, copies and memsets
  kOther,     // events of one category that no analysis of ops needs
  kSamples,   // a thread's samples
  kCounters,  // what a probe read from outside, in order of time
};

// What a counter measures. Stored in files: only append.
enum class Owner : uint8_t { kThread, kProcess, kDevice, kHost };

struct Track {
  uint32_t process = 0;
  TrackKind kind = TrackKind::kThread;
  // As trace viewers know them. Text, since imported ones need not be numbers. A stream has its
  // device and stream ids here; `pid` is empty where it is the process's.
  std::string pid;
  std::string tid;
  std::string name;
  std::string category;
  Owner owner = Owner::kThread;  // of its counters
};

// What a job or a probe says about the events of one name. Either may be empty.
struct Declaration {
  std::string role;  // see model/roles.h
  std::string unit;  // of a counter

  bool operator==(const Declaration&) const = default;
};

struct Loss {
  std::string cause;
  std::string tid;  // empty if no one thread
  uint64_t events = 0;
};

// Where an op came from, in the formats of model/origin_text.h. Either may be empty.
struct OriginText {
  std::string module;
  std::string stack_trace;

  bool operator==(const OriginText&) const = default;
};

// Resolves debug handles and `## node ##` markers after the run. It is also a file's format.
struct DebugInfo {
  struct Node : OriginText {
    std::string name;
  };
  std::map<std::string, OriginText> handles;  // by handle, in decimal
  std::map<std::string, Node> nodes;          // by name, or by "generated file:index"
};

// How a host's times were brought onto the clock of a trace of many hosts. Nanoseconds.
struct ClockFit {
  std::string method;            // "measured" or "collectives"; empty if they are as recorded
  int64_t shift = 0;             // added to each time
  std::optional<int64_t> error;  // what may be left, either way
};

// What torch's dump of one rank's collectives says about one of its groups.
struct ProcessGroup {
  std::string description;
  std::vector<int32_t> ranks;
  std::optional<int64_t> completed;  // the sequence number of the last collective that did
  uint64_t open_transfers = 0;       // its last sends and receives that did not
};

struct Process {
  int64_t pid = 0;
  int64_t parent_pid = 0;
  std::optional<int32_t> rank;
  std::optional<int32_t> world_size;
  std::string worker;  // its kind, such as "dataloader"; empty if it is none
  std::string job;
  std::string command;
  std::string host;  // in a trace of many hosts
  std::string pod;
  std::string gpu_model;  // such as "NVIDIA H100 80GB HBM3"
  std::string clock;
  ClockFit clock_fit;
  std::string step_rule;  // empty without steps
  std::string step_on;    // a reader's choice: the op or span whose end is a step's end instead
  int64_t end = 0;        // when it exited or its window closed; 0 if it outlasted the trace
  std::optional<int32_t> exit_code;
  std::optional<int32_t> exit_signal;
  bool is_gone = false;        // it ended, or called exec, while it was recorded
  bool called_exit = false;    // unlike one that was killed or called _exit
  bool is_server = false;      // it took requests
  uint64_t open_requests = 0;  // at its end
  uint64_t samples = 0;
  uint64_t torn_samples = 0;  // dropped, as the stack changed while it was read
  uint64_t overwritten = 0;   // events that a flight recorder no longer had
  std::vector<Loss> losses;
  // By source: why it was unavailable or incomplete.
  std::map<std::string, std::string> notes;
  // What the job registered, of the handles that its events carry.
  std::map<std::string, OriginText> debug_handles;
  // By tid: names that the job gave, which replace its tracks'.
  std::map<std::string, std::string> thread_names;
  // When its first step began, if the recording or a filter began at the end of the one before.
  std::optional<int64_t> steps_from;
  // The number of its first step, if the trace does not number them and a filter left some out.
  int64_t first_step = 0;
  // By name of event.
  std::map<std::string, Declaration> declared;
  // By source: when it was really recording, in order. Older and imported traces may not say.
  std::map<std::string, std::vector<Interval>> coverage;
  std::map<std::string, ProcessGroup> groups;  // by name; only in a dump

  uint64_t LostEvents() const {
    uint64_t total = 0;
    for (const Loss& loss : losses) total += loss.events;
    return total;
  }
};

// Begins the warning that names a host which a trace of many hosts lacks.
inline constexpr const char* kMissingHostPrefix = "missing host ";

struct TraceInfo {
  std::string id;
  std::string host;
  std::vector<std::string> sources;
  int64_t start = 0;
  int64_t end = 0;
  std::string end_reason;
  // Why a flight recorder's snapshot was taken: "death", "hang", "fault", "slow" or "request".
  std::string trigger;
  std::vector<std::string> warnings;
  // An imported trace keeps its events' arguments, and its other top-level keys as JSON.
  bool imported = false;
  // Of torch's flight recorder: it has calls of collectives, and says nothing of their time.
  bool is_dump = false;
  std::map<std::string, std::string> imported_keys;
};

struct Metadata {
  TraceInfo info;
  std::vector<Process> processes;
  std::vector<Track> tracks;
};

// A change to Metadata. Processes replace the one at their index, or come next; tracks come next.
struct MetadataUpdate {
  std::optional<TraceInfo> info;
  std::map<uint32_t, Process> processes;
  std::vector<Track> tracks;

  bool empty() const { return !info && processes.empty() && tracks.empty(); }
};

std::string ToJson(const MetadataUpdate& update);
std::optional<MetadataUpdate> MetadataUpdateFromJson(const std::string& json);
std::optional<DebugInfo> DebugInfoFromJson(const std::string& json);

// False if the update names a process that does not exist.
bool Apply(MetadataUpdate update, Metadata& metadata);

}  // namespace tracerd::model
