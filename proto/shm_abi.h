// The shared memory between one traced process (the agent) and the daemon.
//
// Either side may be the newer one, so these bytes only grow: see Compatibility in
// docs/internals/architecture.md. A field that an older agent does not know reads as zero.
//
// The agent makes one sealed memfd that holds a `Region`. Pages are touched only when used.
//
//   Header | RingControl[kMaxRings] | dictionary | chunk[kChunkCount]
//
// That layout is this agent's. The daemon finds the parts through the header's `Geometry`.
//
// Rings. Each thread appends records to a ring of its own, which only the daemon reads. A ring is
// a chain of chunks from the process's pool, so a quiet thread holds one chunk and a busy one can
// ride out a long stall of the daemon. Positions count 8-byte words and never go back; position p
// is word p % kChunkWords of the chain's chunk p / kChunkWords. A record never crosses a chunk: the
// writer pads to the end, and the chunk's last word names the next chunk.
//
//   agent:  takes a chunk by clearing its bit in `free_chunks`; writes; stores `head` (release)
//   daemon: loads `head` (acquire); copies; stores `tail`; sets the bits of the chunks it has left
//
//   kFree --agent--> kClaiming --agent--> kLive --agent, at thread exit--> kRetired
//   kRetired --daemon, once drained--> kFree
//
// A full ring drops the newest record. A kGap with stamp 0 begins the drops, and another ends them.
//
// Dictionary. Names and stack frames are appended once and never overwritten. An entry's id is its
// offset in words; 0 means none. An entry is published before any record that uses it, and a
// window before any record inside it, so the daemon reads ring heads first and those second.
//
// Trust. The agent can rewrite any byte at any time. The daemon copies before it parses.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "proto/sources.h"
#include "proto/stored_values.h"

namespace tracerd::abi {

inline constexpr uint32_t kMagic = 0x44524354;  // "TCRD"

// Agents and daemons of one major version work together, whatever their minor versions.
struct Version {
  uint16_t major;
  uint16_t minor;

  bool operator==(const Version&) const = default;
};

inline constexpr Version kAbiVersion{3, 4};

using Word = uint64_t;

inline constexpr uint32_t kMaxRings = 1024;
inline constexpr uint32_t kChunkWords = 2048;  // 16 KiB
inline constexpr uint32_t kChunkCount = 2048;  // 32 MiB in all
// One thread may hold three quarters of the pool, so that it cannot starve the others.
inline constexpr uint64_t kMaxRingWords = uint64_t{kChunkWords} * kChunkCount / 4 * 3;
inline constexpr uint32_t kMaxRecordWords = 1024;
inline constexpr uint32_t kDictionaryWords = 1U << 20;  // 8 MiB
inline constexpr uint32_t kMaxNameBytes = 16384;
inline constexpr uint32_t kMaxWindows = 16;

// The unit of every stamp except CUPTI's, which are CLOCK_REALTIME nanoseconds.
enum class ClockKind : uint32_t { kTsc = 1, kMonotonic = 2 };

// Losses that belong to no ring.
enum class Loss : uint32_t {
  kNoRing,         // more live threads than rings, or no free chunk
  kReentered,      // a signal handler emitted while its thread was emitting
  kDeviceDropped,  // CUPTI had no buffer
  kDeviceUntimed,  // CUPTI gave a record without usable times
  kUntracked,      // no room to remember an allocation's size
  kCount,
};

// When one capture recorded in this process. The agent writes it; 0 means "not yet".
struct WindowSlot {
  std::atomic<uint64_t> capture;
  std::atomic<uint64_t> opened;
  std::atomic<uint64_t> closed;
};

// These record only while something is loaded or running: the torch adapter, CUPTI, or a hook into
// Python. What rides on `ops` needs the adapter too.
inline constexpr SourceSet kSwitchedSources =
    kSourceOps | kSourceStacks | kDeviceSources | kSourceModules | kSourcePython;

// When one of those last became able to record, and last ceased to be; 0 means "not yet".
struct SourceSwitch {
  std::atomic<uint64_t> on;
  std::atomic<uint64_t> off;
};

inline constexpr uint32_t kExited = 1U << 31;

// An array in the region.
struct Part {
  uint64_t offset;  // a multiple of 64
  uint32_t count;
  uint32_t item_bytes;
};

// Of the items, only a RingControl may grow. What lies between or after the parts is ignored.
struct Geometry {
  Part rings;
  Part dictionary;
  Part chunks;
  Part free_chunks;  // words, with a bit for each chunk
};

// What every daemon of this major version accepts. These bound what one agent can cost it.
inline constexpr uint32_t kRingsAccepted = 2048;
inline constexpr uint32_t kDictionaryWordsAccepted = 1U << 21;
inline constexpr uint32_t kChunksAccepted = 4096;
inline constexpr uint64_t kPartsEndAccepted = uint64_t{256} << 20;

// What a process does for the one that started it. A daemon calls a later kind "other".
enum class WorkerKind : uint32_t { kNone, kDataLoader, kPool, kCompile, kHelper };
inline constexpr std::array kWorkerNames = {"", "dataloader", "pool", "compile", "helper"};

// One word, so that the daemon never pairs a rank with another world's size.
constexpr uint64_t PackPlace(uint32_t rank, uint32_t world_size) {
  return uint64_t{world_size} << 32 | rank;
}
constexpr uint32_t RankOfPlace(uint64_t place) { return static_cast<uint32_t>(place); }
constexpr uint32_t WorldSizeOfPlace(uint64_t place) { return place >> 32; }

struct alignas(4096) Header {
  uint32_t magic;
  Version version;
  ClockKind clock;
  std::atomic<uint32_t> rings_used;  // no ring at or above this index was ever claimed
  std::atomic<uint32_t> dictionary_words;
  std::atomic<uint32_t> exit_code;  // with kExited, once the process has called exit()
  std::atomic<uint64_t> names_refused;
  std::array<std::atomic<uint64_t>, static_cast<size_t>(Loss::kCount)> lost;
  // By source bit: the name that says why the source is unavailable or cut short, or 0.
  std::array<std::atomic<uint32_t>, kSourceBits> source_notes;
  std::array<WindowSlot, kMaxWindows> windows;
  alignas(64) std::atomic<uint64_t> steps;
  std::atomic<uint32_t> step_rule;
  alignas(64) std::array<std::atomic<uint64_t>, kChunkCount / 64> free_chunks;
  // For the sampler: CPython's minor version, and then the address of its _PyRuntime.
  std::atomic<uint32_t> python_minor;
  std::atomic<uint64_t> python_runtime;
  Geometry geometry;  // since 3.1
  // What the process has learnt of itself since its hello, which these overrule.
  std::atomic<uint64_t> place;  // see PackPlace
  std::atomic<WorkerKind> worker;
  std::array<SourceSwitch, kSourceBits> switches;  // by source bit
  std::atomic<uint32_t> tasks;  // since 3.3: the kTasks entry that was last asked for, or 0
};

enum class RingState : uint32_t { kFree, kClaiming, kLive, kRetired };

struct RingControl {
  alignas(64) std::atomic<RingState> state;
  uint32_t tid;
  std::array<char, 16> thread_name;
  // The agent's cache line.
  alignas(64) std::atomic<uint64_t> head;
  std::atomic<uint64_t> dropped;  // events, so not kEnd records; never reset
  // The daemon's cache line. It is here, not only in the daemon, so that a new daemon can go on.
  alignas(64) std::atomic<uint64_t> tail;  // see PackTail
};

// One word, so that a daemon that dies cannot leave a position without its chunk.
constexpr uint64_t PackTail(uint64_t position, uint32_t chunk) { return position << 16 | chunk; }
constexpr uint64_t TailPosition(uint64_t tail) { return tail >> 16; }
constexpr uint32_t TailChunk(uint64_t tail) { return tail & 0xffff; }

using Chunk = std::array<Word, kChunkWords>;

struct Region {
  Header header;
  std::array<RingControl, kMaxRings> rings;
  alignas(4096) std::array<Word, kDictionaryWords> dictionary;
  alignas(4096) std::array<Chunk, kChunkCount> chunks;
};

inline constexpr Geometry kGeometry = {
    .rings = {offsetof(Region, rings), kMaxRings, sizeof(RingControl)},
    .dictionary = {offsetof(Region, dictionary), kDictionaryWords, sizeof(Word)},
    .chunks = {offsetof(Region, chunks), kChunkCount, sizeof(Chunk)},
    .free_chunks = {offsetof(Header, free_chunks), kChunkCount / 64, sizeof(Word)}};

// ---- Dictionary entries: a word with the kind and length, then the bytes, and at least one zero
// to pad them to whole words. The daemon skips and counts an entry of a kind that it does not know,
// and ignores bytes past the fields that it knows.

enum class EntryKind : uint32_t {
  kName = 1,
  kFrame,
  kModule,
  kHandle,
  kDevice,
  kThreadName,
  kDeclaration,
  kTasks,  // a TasksEntry for each place at which asyncio's tasks wait
};

constexpr Word PackEntry(EntryKind kind, size_t bytes) {
  return Word{static_cast<uint32_t>(kind)} << 32 | bytes;
}
constexpr EntryKind KindOfEntry(Word entry) { return static_cast<EntryKind>(entry >> 32); }
constexpr uint32_t BytesOfEntry(Word entry) { return static_cast<uint32_t>(entry); }
constexpr size_t WordsFor(size_t bytes) { return (bytes + sizeof(Word) - 1) / sizeof(Word); }

// A stack is the id of its innermost frame.
struct FrameEntry {
  uint32_t caller;
  uint32_t file;
  uint32_t function;
  uint32_t line;
  FrameRole role;
};

struct ModuleEntry {
  uint32_t type;
  uint32_t path;        // in its model; empty for the model itself
  uint32_t model_type;  // 0 for a lone module, which is in no model and has no submodules
};

// What a debug handle stands for. A later entry replaces an earlier one.
struct HandleEntry {
  int64_t handle;
  uint32_t modules;
  uint32_t stack;
};

// A GPU, by the index that this process knows it under.
struct DeviceEntry {
  std::array<uint8_t, 16> uuid;
  uint32_t index;
  uint32_t major;  // of its compute capability
  uint32_t multiprocessors;
  // Of one multiprocessor.
  uint32_t threads;
  uint32_t blocks;
  uint32_t registers;
  uint32_t shared_bytes;
};

struct ThreadNameEntry {
  uint32_t tid;
  uint32_t name;
};

// What the ops, spans or counters of one name stand for. All three are names, and the last two may
// be 0. The first role and the first unit that a name is given stay.
struct DeclarationEntry {
  uint32_t name;
  uint32_t role;
  uint32_t unit;
};

struct TasksEntry {
  uint32_t stack;
  uint32_t count;
};

// The roles that a job may state, in the order of tracerd_role, as trace/model/roles.h names them.
inline constexpr std::array kDeclarableRoles = {
    "step",        "loader_wait", "optimizer",       "zero_grad",       "backward",   "compile",
    "evaluation",  "checkpoint",  "collective_call", "collective_wait", "collective", "view",
    "synchronize", "poll"};

// ---- Records: a head word, then what the type's comment lists, which is at least one word. The
// daemon skips and counts a record of a type, StepRule, CallKind or DeviceKind that it does not
// know. It ignores words past those that it knows, unless the record ends in a list.

enum class RecordType : uint8_t {
  kPadding = 1,  // runs to the end of the chunk
  kGap,          // stamp
  kBegin,        // stamp, key, [sequence or debug handle], [stack], inputs...
  kEnd,          // stamp, key; closes the newest open span with that key, on any thread
  kInstant,      // stamp, [stack]
  kCounter,      // stamp, the bits of a double
  kStep,         // stamp, number from 0; the flags hold the StepRule
  kCall,         // CallRecord
  kDevice,       // DeviceRecord; the flags hold the DeviceKind
  kEnter,        // stamp, PackCall, [PackInstance]; the flags hold the CallKind
  kLeave,        // stamp; the name is the key; closes the newest open call of that kind and key
  kRunning,      // stamp, tid or 0 for the writer, then a kEnter without its stamp for each frame
  kMemory,       // MemoryRecord
  kValues,       // key, values...; they belong to the thread's next kBegin or kEnd with that key
  kGraphNode,    // stamp, node, the node that it copies or 0; a CUDA graph's, made on this thread
  kWait,         // WaitRecord
  kOverhead,     // CallRecord, for time that CUPTI or the driver took
  kGarbageCollection,  // stamp, the stamp of its end, stack; a garbage collection of generation
                       // `flags`
  kException,          // stamp, stack; an uncaught one, which the name describes
  kAttributes,         // key, attributes...; published at once with the record that follows it
  kUnfinishedDevice,   // as kDevice, for work that was still running at its `end`
  kDeviceNote,  // stamp, stamp; the name says why the GPU's records are incomplete between them
  // Since 3.3.
  kTurn,         // TurnRecord
  kTurnEnd,      // stamp, the stack at which it waits or was ended by the exception of that name
  kRequest,      // RequestRecord; the flags hold the RequestKind. A kAttributes may precede it.
  kRequestNews,  // stamp, key, status; the flags hold the News, and the name is the route, or 0
  kBatch,        // stamp, the stamp of its end, PackMember...
};

// Flags of kBegin. kEnd repeats the first two.
inline constexpr uint8_t kBeginOp = 1U << 0;     // an operator, not a user span
inline constexpr uint8_t kBeginAsync = 1U << 1;  // neither parent nor child
inline constexpr uint8_t kBeginBackward = 1U << 2;
inline constexpr uint8_t kBeginHasSequence = 1U << 3;
inline constexpr uint8_t kBeginHasStack = 1U << 4;
inline constexpr uint8_t kBeginHasInputs = 1U << 5;
inline constexpr uint8_t kBeginHasHandle = 1U << 6;
inline constexpr uint8_t kBeginCollective = 1U << 7;  // a Collective takes the place of the inputs
// Flag of kEnd: an exception is passing through the span.
inline constexpr uint8_t kEndRaised = 1U << 2;
// Flag of kValues. A long list takes several records.
inline constexpr uint8_t kValuesFirst = 1U << 0;
// Flag of kAttributes: some were left out, or cut short.
inline constexpr uint8_t kAttributesCut = 1U << 0;
// Flag of kTurn: it is a thread pool's job, and not a step of an asyncio task.
inline constexpr uint8_t kTurnInPool = 1U << 0;
// Flag of kTurnEnd: its task has ended.
inline constexpr uint8_t kTurnIsLast = 1U << 0;
// Flag of kCall.
inline constexpr uint8_t kCallDriver = 1U << 0;

// `scope` is for kBegin and kEnd; see kScopeNames.
constexpr Word PackHead(RecordType type, size_t words, uint8_t flags = 0, uint32_t name = 0,
                        uint8_t scope = 0) {
  return Word{name} << 32 | Word{scope} << 28 | Word{words} << 16 | Word{flags} << 8 |
         static_cast<uint8_t>(type);
}
constexpr RecordType TypeOf(Word head) { return static_cast<RecordType>(head & 0xff); }
constexpr uint8_t FlagsOf(Word head) { return (head >> 8) & 0xff; }
constexpr uint32_t WordsOf(Word head) { return (head >> 16) & 0xfff; }  // the head included
constexpr uint8_t ScopeOf(Word head) { return (head >> 28) & 0xf; }
constexpr uint32_t NameOf(Word head) { return head >> 32; }

// An op's input is one word; `count` dimensions follow a tensor, `count` tensors follow a list.
// Where they decide the op's cost, `count` integers follow a scalar or a list of scalars; its type
// is 1 if they are booleans.
enum class InputKind : uint8_t { kOther, kScalar, kScalarList, kTensor, kTensorList };

constexpr Word PackInput(InputKind kind, size_t count = 0, uint32_t type_name = 0) {
  return Word{type_name} << 32 | Word{count} << 8 | static_cast<uint8_t>(kind);
}
constexpr InputKind KindOfInput(Word input) { return static_cast<InputKind>(input & 0xff); }
constexpr uint32_t CountOfInput(Word input) { return (input >> 8) & 0xffffff; }
constexpr uint32_t TypeOfInput(Word input) { return input >> 32; }

// An attribute starts with a word laid out like an input's, which names its key. The list ends at a
// kind that the daemon does not know.
enum class AttributeKind : uint8_t {
  kInt = 1,   // the integer
  kUnsigned,  // the integer
  kDouble,    // its bits
  kBool,      // `count` is the value
  kText,      // `count` bytes, padded
};

constexpr Word PackAttribute(AttributeKind kind, size_t count, uint32_t key) {
  return Word{key} << 32 | Word{count} << 8 | static_cast<uint8_t>(kind);
}
constexpr AttributeKind KindOfAttribute(Word first) {
  return static_cast<AttributeKind>(first & 0xff);
}

inline constexpr size_t kMaxAttributes = 16;
inline constexpr size_t kMaxAttributeTextBytes = 256;

// A module's name is the id of a ModuleEntry.
enum class CallKind : uint8_t { kFunction, kBuiltin, kModule };
constexpr Word PackCall(uint32_t key, uint32_t caller_frame) {
  return Word{key} << 32 | caller_frame;
}
// Serial numbers that tell a module, and its model, from others of their classes.
constexpr Word PackInstance(uint32_t module, uint32_t model) { return Word{module} << 32 | model; }

struct MemoryRecord {
  uint64_t stamp;
  uint64_t address;
  int64_t bytes;      // negative for a free
  int64_t allocated;  // on this device since recording began, and not yet freed
  uint32_t stack;
  int16_t device_type;  // c10::DeviceType
  int16_t device;
};

// A value of the execution graph starts with a word laid out like an input's. Its type is a name.
// An op's inputs come after a GraphNode.
enum class ValueKind : uint8_t {
  kOpaque,
  kInt,     // the integer
  kDouble,  // its bits
  kBool,    // `count` is the value
  kText,    // `count` bytes, padded
  kList,    // `count` values
  kTensor,  // GraphTensor, `count` sizes, `count` strides
};

constexpr Word PackValue(ValueKind kind, size_t count, uint32_t type_name) {
  return Word{type_name} << 32 | Word{count} << 8 | static_cast<uint8_t>(kind);
}
constexpr ValueKind KindOfValue(Word value) { return static_cast<ValueKind>(value & 0xff); }

struct GraphNode {
  uint32_t schema;
  uint32_t scope;
  uint32_t thread;  // as torch numbers them
  uint32_t forward_thread;
};

struct GraphTensor {
  uint64_t identity;  // addresses
  uint64_t storage;
  int64_t offset;
  int64_t elements;
  uint32_t element_bytes;
  uint32_t device;  // a name
};

inline constexpr size_t kMaxValueWords = 1U << 17;
inline constexpr int kMaxValueDepth = 8;

// A CUDA runtime or driver call.
struct CallRecord {
  uint64_t start;
  uint64_t end;
  uint32_t correlation;
  uint32_t tid;
  uint32_t callback_id;
  uint32_t unused;
};

enum class DeviceKind : uint8_t { kKernel, kMemcpy, kMemset };

struct DeviceRecord {
  uint64_t start;
  uint64_t end;
  uint64_t bytes;  // copied or set; a kernel's shared memory
  uint32_t correlation;
  uint32_t device;
  uint32_t context;
  uint32_t stream;
  std::array<uint32_t, 3> grid;
  std::array<uint32_t, 3> block;
  uint32_t registers;
  uint32_t graph;
  uint64_t graph_node;  // 0 outside CUDA graphs
};

// The first four are CUPTI's types of synchronisation.
enum class WaitKind : uint32_t { kEvent = 1, kStreamForEvent, kStream, kContext, kEventRecorded };

// A wait, or the recording of an event that one may wait for, which has no times.
struct WaitRecord {
  uint64_t start;
  uint64_t end;
  WaitKind kind;
  uint32_t correlation;
  uint32_t context;
  uint32_t stream;  // this and `event` are UINT32_MAX where they do not apply
  uint32_t event;
  uint32_t unused;
};

// A thread works for one task, until its next kTurnEnd or kTurn. Tasks are known by addresses.
struct TurnRecord {
  uint64_t stamp;
  uint64_t task;
  uint64_t request;  // its key, or 0
  uint64_t ready;    // the stamp from which it could have run
  uint64_t waker;    // the task that made it ready, or 0
};

struct RequestRecord {
  uint64_t stamp;
  uint64_t key;     // unique in the process, from 1
  uint64_t waited;  // nanoseconds, before the stamp
  uint64_t size;    // the bytes of its body, or the tokens of its prompt
  // The caller's W3C trace context, or zeros.
  std::array<uint8_t, 16> trace_id;
  std::array<uint8_t, 8> parent_id;
};

enum class News : uint8_t { kResponded, kEnded, kRaised, kPreempted };

// A request in a batch. Its key is 0 if it began before the recording.
inline constexpr Word kMemberPrefills = 1U << 0;
inline constexpr Word kMemberGetsToken = 1U << 1;
constexpr Word PackMember(uint64_t key, uint32_t tokens, Word flags) {
  return key << 24 | Word{tokens & 0x3fffff} << 2 | flags;
}
constexpr uint64_t KeyOfMember(Word member) { return member >> 24; }
constexpr uint32_t TokensOfMember(Word member) { return (member >> 2) & 0x3fffff; }

// The texts are names.
struct Collective {
  int64_t input_elements;
  int64_t output_elements;
  int64_t sequence;  // in its group, or -1
  uint32_t name;
  uint32_t group;
  uint32_t backend;
  uint32_t type;
  int32_t rank;  // in the group
  int32_t group_size;
};

static_assert(std::atomic<uint64_t>::is_always_lock_free);
static_assert(sizeof(Header) == 4096 && offsetof(Header, free_chunks) == 640);
static_assert(sizeof(RingControl) == 192);
static_assert(sizeof(Region) == 42143744);
static_assert(kMaxRings <= kRingsAccepted && kDictionaryWords <= kDictionaryWordsAccepted &&
              kChunkCount <= kChunksAccepted && sizeof(Region) <= kPartsEndAccepted);
static_assert(sizeof(FrameEntry) == 20 && sizeof(CallRecord) == 32 && sizeof(DeviceRecord) == 80);
static_assert(sizeof(MemoryRecord) == 40 && sizeof(GraphNode) == 16 && sizeof(GraphTensor) == 40);

}  // namespace tracerd::abi
