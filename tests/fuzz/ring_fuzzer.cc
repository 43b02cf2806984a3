// An agent that writes anything to its shared memory. The trace must still be sound, since other
// processes share it.
#include <algorithm>

#include "agent/core/ring_writer.h"
#include "proto/clock.h"
#include "tests/fuzz/daemon_rig.h"
#include "tests/fuzz/fuzz_target.h"

namespace tracerd::fuzz {
namespace {

using abi::RecordType;
using abi::Word;

enum Action : uint8_t { kRecord, kRawWords, kRepeat, kEntry, kScribble, kRetire, kTick, kFlush };
constexpr int kActions = kFlush + 1;
constexpr uint8_t kWholeWord = 255;
constexpr int kMostRepeats = 3000;
constexpr int kMostTicks = 32;

// One byte for most, so that keys, ids and stamps often agree.
Word TakeWord(Input& input) {
  const uint8_t small = input.Take();
  return small != kWholeWord ? small : input.Take<Word>();
}

class HostileAgent {
 public:
  HostileAgent(abi::Region& region, DaemonRig& daemon) : region_(region), daemon_(daemon) {}

  void Act(Input& input) {
    const uint8_t choice = input.Take();
    agent::RingWriter& thread = threads_[choice / kActions % threads_.size()];
    switch (choice % kActions) {
      case kRecord:
        TakeRecord(input);
        return Write(thread);
      case kRawWords:
        record_.resize(1 + input.Take() % 16);
        for (Word& word : record_) word = input.Take<Word>();
        return Write(thread);
      case kRepeat:
        for (int i = input.Take() * 4; i > 0 && ++repeats_ < kMostRepeats; --i) Write(thread);
        return;
      case kEntry:
        return AddEntry(input);
      case kScribble:
        return Scribble(input);
      case kRetire:
        return thread.Retire();
      case kTick:
        return ++ticks_ < kMostTicks ? daemon_.Tick() : void();
      default:
        return ++ticks_ < kMostTicks ? daemon_.Flush() : void();
    }
  }

 private:
  void TakeRecord(Input& input) {
    const auto type = input.Take<RecordType>();
    const uint8_t flags = input.Take();
    const uint8_t name = input.Take();
    const uint8_t scope_and_size = input.Take();
    record_.resize(2 + scope_and_size % 32);
    record_[0] = abi::PackHead(type, record_.size(), flags, name, scope_and_size / 32);
    for (Word& word : std::span(record_).subspan(1)) word = TakeWord(input);
  }

  void Write(agent::RingWriter& thread) {
    thread.Write(record_.size(), agent::IfDropped::kCounted,
                 [&](Word* room) { std::ranges::copy(record_, room); });
  }

  void AddEntry(Input& input) {
    const auto kind = static_cast<abi::EntryKind>(input.Take());
    const std::string_view text = input.TakeBytes(input.Take());
    region_.dictionary[next_id_] = abi::PackEntry(kind, text.size());
    text.copy(reinterpret_cast<char*>(&region_.dictionary[next_id_ + 1]), text.size());
    region_.header.dictionary_words = next_id_ += 1 + abi::WordsFor(text.size() + 1);
  }

  void Scribble(Input& input) {
    const std::array<void*, 4> parts = {&region_.header, &region_.rings, &region_.dictionary,
                                        &region_.chunks};
    auto* part = static_cast<uint32_t*>(parts[input.Take() % parts.size()]);
    uint32_t* place = part + input.Take<uint16_t>() % (abi::kChunkWords * 2);
    *place = input.Take<uint32_t>();
  }

  abi::Region& region_;
  DaemonRig& daemon_;
  std::array<agent::RingWriter, 3> threads_;
  std::vector<Word> record_ = {0};
  uint32_t next_id_ = 1;
  int repeats_ = 0;
  int ticks_ = 0;
};

std::string Record(RecordType type, uint8_t flags, uint8_t name, const std::vector<Word>& words) {
  std::string bytes = Pack(kRecord, type, flags, name, static_cast<uint8_t>(words.size() - 1));
  for (const Word word : words) {
    bytes += word < kWholeWord ? Pack(static_cast<uint8_t>(word)) : Pack(kWholeWord, word);
  }
  return bytes;
}

std::string Entry(abi::EntryKind kind, const std::string& bytes) {
  return Pack(kEntry, static_cast<uint8_t>(kind), static_cast<uint8_t>(bytes.size())) + bytes;
}

}  // namespace

void FuzzOne(Input input) {
  // A sampler would read this process on a thread of its own; sampler_fuzzer covers that.
  DaemonRig daemon(input.Take<SourceSet>() & ~kSourceSamples);
  const TestRegion region;
  region.memory->header.clock = input.Take<abi::ClockKind>();
  abi::Hello hello = PlainHello();
  hello.epoch_offset_ns ^= input.Take<int64_t>();
  const UniqueFd socket = DaemonRig::Connect();
  SendWithDescriptors(socket.get(), store::trd::BytesOf(hello), {region.memfd.get()});
  daemon.Tick();
  REQUIRE(daemon.attached() == 1);

  agent::gate.region = region.memory.get();
  for (HostileAgent agent(*region.memory, daemon); !input.empty();) agent.Act(input);
  agent::gate.region = nullptr;
  daemon.Finish();
}

std::vector<std::string> Seeds() {
  using enum RecordType;
  using abi::EntryKind;
  using abi::ValueKind;
  // The ids that these get.
  constexpr uint8_t kName = 1, kTrace = 4, kFrame = 9, kNode = 13, kModule = 17;
  const std::string start =
      Pack(kAllSources, abi::ClockKind::kMonotonic, int64_t{0}) +
      Entry(EntryKind::kName, "_Z1fI1AIiEEvS1_") +
      Entry(EntryKind::kName, R"(File "n.py", line 7, in forward)") +
      Entry(EntryKind::kFrame, Pack(abi::FrameEntry{0, kName, kName, 1, model::FrameRole::kUser})) +
      Entry(EntryKind::kFrame,
            Pack(abi::FrameEntry{kFrame, kTrace, kName, 1, model::FrameRole::kNode})) +
      Entry(EntryKind::kModule, Pack(abi::ModuleEntry{kName, kName, kName})) +
      Entry(EntryKind::kHandle, Pack(abi::HandleEntry{5, kName, kTrace})) +
      Entry(EntryKind::kThreadName, Pack(abi::ThreadNameEntry{1, kName})) +
      Entry(EntryKind::kDevice, Pack(abi::DeviceEntry{{}, 0, 8, 108, 2048, 32, 65536, 65536}));
  const Word real = abi::ReadClockNs(CLOCK_REALTIME);
  constexpr uint8_t kOp = abi::kBeginOp | abi::kBeginHasStack | abi::kBeginHasInputs;
  const std::string end = Record(kEnd, abi::kBeginOp, 0, {90, 7});
  return {
      start + Record(kBegin, abi::kBeginHasHandle, kName, {10, 6, 5}) + Pack(kTick, kFlush) +
          Record(kBegin, kOp, kName,
                 {20, 7, kNode, abi::PackInput(abi::InputKind::kTensor, 1, kName), 3}) +
          Record(kMemory, 0, 0, {30, 64, 8, 8, kFrame}) + end + Record(kGap, 0, 0, {95}),
      start +
          Record(kValues, abi::kValuesFirst, 0,
                 {7, kName, 1, abi::PackValue(ValueKind::kList, 2, kName),
                  abi::PackValue(ValueKind::kText, 3, 0), 0x414141,
                  abi::PackValue(ValueKind::kTensor, 1, kName), 1, 2, 0, 4, 4, 4, 1}) +
          Record(kBegin, abi::kBeginOp, kName, {20, 7}) + end,
      start +
          Record(kBegin, abi::kBeginOp | abi::kBeginCollective | abi::kBeginAsync, kName,
                 {20, 7, 4, 4, 1, kName, kName, 1}) +
          Pack(kRetire, kTick) + end,
      start + Record(kEnter, 2, kModule, {10, abi::PackCall(3, kFrame), abi::PackInstance(1, 2)}) +
          Record(kRunning, 0, 0, {15, 0, abi::PackHead(kEnter, 3), abi::PackCall(4, 0), 0}) +
          Record(kLeave, 2, 3, {20}) + Record(kException, 0, kName, {30, kFrame}) +
          Record(kGarbageCollection, 1, 0, {40, 50, kFrame}),
      start + Entry(static_cast<EntryKind>(99), "new") + Record(kBegin, 0, kName, {20, 7}) +
          Record(static_cast<RecordType>(99), 0, 0, {30, 1}) + Record(kEnd, 0, 0, {40, 7, 1}),
      start + Entry(EntryKind::kDeclaration, Pack(abi::DeclarationEntry{kName, kName, kName})) +
          Record(kAttributes, 0, 0,
                 {7, abi::PackAttribute(abi::AttributeKind::kText, 3, kName), 0x414141,
                  abi::PackAttribute(abi::AttributeKind::kDouble, 0, 0), 1}) +
          Record(kBegin, 0, kName, {20, 7}) + Record(kEnd, 0, 0, {40, 7}),
      start + Record(kTurn, 0, 0, {10, 8, 0, 5, 0}) +
          Record(kAttributes, 0, 0,
                 {1, abi::PackAttribute(abi::AttributeKind::kText, 3, kName), 0x312f2f}) +
          Record(kRequest, 0, kName, {12, 1, 2, 16, 7, 7, 9}) +
          Record(kTurnEnd, 0, 0, {20, kFrame}) +
          Record(kTurn, abi::kTurnInPool, 0, {30, 16, 1, 25, 8}) + Pack(kFlush) +
          Record(kBatch, 0, kName, {32, 38, abi::PackMember(1, 4, abi::kMemberGetsToken)}) +
          Record(kTurnEnd, abi::kTurnIsLast, kName, {40, 0}) +
          Record(kRequestNews, 0, kName, {45, 1, 200}) + Record(kRequestNews, 1, 0, {50, 1, 0}),
      start + Record(kStep, 4, 0, {10, 0}) + Record(kCounter, 0, kName, {20, 1}) +
          Pack(kRepeat, uint8_t{200}, kTick),
      start + Record(kBegin, abi::kBeginOp, kName, {20, 7}) + Record(kGraphNode, 0, 0, {30, 9, 0}) +
          Record(kCall, 0, kName, {real, real + 1, 5, 0}) +
          Record(kDevice, 0, kName,
                 {real, real + 9, 0, 5, 1, 0x100000001, 0x100000001, 0x100000001, 32, 9}) +
          Record(kWait, 0, 0, {0, 0, 0x400000005, 1, 2}) +
          Record(kWait, 0, 0, {real, real + 9, 0x600000001, 1, 2}),
  };
}

}  // namespace tracerd::fuzz
