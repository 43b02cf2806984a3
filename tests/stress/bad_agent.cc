// An agent that breaks the protocol, built from the real one's parts.
//
//   bad_agent hello FAULT   says "refused" once the daemon has hung up
//   bad_agent               attaches honestly, and commits each "ATTACK SEED" on stdin
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/un.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <random>

#include "agent/core/daemon_socket.h"
#include "agent/core/dictionary.h"
#include "agent/core/events.h"
#include "agent/core/identity.h"
#include "agent/core/region.h"

namespace tracerd::agent {
namespace {

using abi::PackHead;
using abi::RecordType;
using abi::Word;
using Random = std::mt19937_64;

abi::Region& Region() { return *gate.region.load(); }

void Write(RecordType type, uint8_t flags, uint32_t name, const std::vector<Word>& rest) {
  this_thread_ring.Write(1 + rest.size(), IfDropped::kCounted, [&](Word* record) {
    record[0] = PackHead(type, 1 + rest.size(), flags, name);
    std::ranges::copy(rest, record + 1);
  });
}

uint32_t LongName(char filler) {
  return dictionary::InternName(std::string(abi::kMaxNameBytes, filler));
}

void Garbage(Random& random) {
  for (int i = 0; i < 20'000; ++i) {
    std::vector<Word> words(1 + random() % 12);
    for (Word& word : words) word = random() % 4 == 0 ? Stamp() : random() >> random() % 64;
    Write(static_cast<RecordType>(random() % 21), random(), random() % 64, words);
  }
}

void Scribble(Random& random) {
  Garbage(random);
  const auto spoil = [&](auto& part, size_t bytes, int times) {
    for (int i = 0; i < times; ++i) reinterpret_cast<uint8_t*>(&part)[random() % bytes] = random();
  };
  spoil(Region().chunks, 8 * sizeof(abi::Chunk), 2000);
  spoil(Region().dictionary, 4096, 200);
  spoil(Region().rings, 4 * sizeof(abi::RingControl), 100);
  spoil(Region().header, sizeof(abi::Header), 400);
}

void Flood(Random& /*random*/) {
  const uint32_t name = dictionary::InternName("flood");
  for (int i = 0; i < 3'000'000; ++i) Write(RecordType::kInstant, 0, name, {Stamp()});
}

// Each of these ends is looked for among all the open spans.
void StrayEnds(Random& /*random*/) {
  for (Word key = 1; key <= 16'000; ++key) Write(RecordType::kBegin, 0, 0, {Stamp(), key});
  for (int i = 0; i < 900'000; ++i) Write(RecordType::kEnd, 0, 0, {Stamp(), 0});
}

// Every ring claims to be full, and is one chunk that leads back to itself.
void Circle(Random& /*random*/) {
  constexpr uint32_t kChunk = abi::kChunkCount - 1;
  abi::Chunk& chunk = Region().chunks[kChunk];
  for (size_t at = 0; at < chunk.size(); at += 2) {
    chunk[at] = PackHead(RecordType::kInstant, 2);
    chunk[at + 1] = Stamp();
  }
  chunk.back() = kChunk;
  for (abi::RingControl& ring : Region().rings) {
    ring.tail = abi::PackTail(0, kChunk);
    ring.head = abi::kMaxRingWords;
    ring.state = abi::RingState::kLive;
  }
  Region().header.rings_used = abi::kMaxRings;
}

// A kernel whose name doubles with each of its parameters.
void Symbol(Random& /*random*/) {
  std::string symbol = "_Z1f1A1BIS_S_E";
  for (const char last : std::string_view("123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")) {
    symbol.append("S0_IS").append(1, last).append("_S").append(1, last).append("_E");
  }
  std::vector<Word> record(abi::WordsFor(sizeof(abi::DeviceRecord)));
  const uint64_t now = abi::ReadClockNs(CLOCK_REALTIME);
  const abi::DeviceRecord kernel{now, now, 0, 1, 0, 0, 0, {}, {}, 0, 0, 0};
  std::memcpy(record.data(), &kernel, sizeof(kernel));
  Write(RecordType::kDevice, 0, dictionary::InternName(symbol), record);
}

// Each word of the dictionary claims to begin a long name.
void OverlappingNames(Random& random) {
  constexpr uint32_t kNames = 200'000;
  const uint32_t first = Region().header.dictionary_words;
  for (uint32_t id = first; id < first + kNames; ++id) {
    Region().dictionary[id] = abi::PackEntry(abi::EntryKind::kName, 8192 + random() % 8192);
  }
  Region().header.dictionary_words = first + kNames;
  for (uint32_t id = first; id < first + kNames; ++id)
    Write(RecordType::kInstant, 0, id, {Stamp()});
}

void LongHandles(Random& /*random*/) {
  const uint32_t text = LongName('h');
  for (int64_t handle = 1; handle < 100'000; ++handle) {
    dictionary::InternHandle({handle, text, text});
    Write(RecordType::kBegin, abi::kBeginHasHandle, 0, {Stamp(), 1, static_cast<Word>(handle)});
    Write(RecordType::kEnd, 0, 0, {Stamp(), 1});
  }
}

// Ops that never end, each with other shapes, which take a hundred times their words as text.
void LongShapes(Random& /*random*/) {
  std::vector<Word> record(1000, abi::PackInput(abi::InputKind::kTensor, 0, LongName('t')));
  for (Word key = 1; key <= 2500; ++key) {
    record[0] = Stamp();
    record[1] = record[3] = key;
    record[2] = abi::PackInput(abi::InputKind::kTensor, 1);
    Write(RecordType::kBegin, abi::kBeginOp | abi::kBeginHasInputs, 0, record);
  }
}

void ResizeAndPunch(Random& random) {
  int memfd = 0;
  while (fcntl(memfd, F_GET_SEALS) != (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)) ++memfd;
  Garbage(random);
  if (ftruncate(memfd, 0) == 0 || errno != EPERM ||
      fallocate(memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, sizeof(abi::Region)) != 0) {
    std::abort();
  }
}

int Attack() {
  const std::map<std::string, void (*)(Random&)> attacks = {
      {"garbage", Garbage},        {"scribble", Scribble},   {"flood", Flood},
      {"stray-ends", StrayEnds},   {"circle", Circle},       {"symbol", Symbol},
      {"names", OverlappingNames}, {"handles", LongHandles}, {"shapes", LongShapes},
      {"punch", ResizeAndPunch}};
  Attach(GpuSource::kLater);
  char name[32];
  unsigned seed = 0;
  for (std::puts("ready"); std::fflush(stdout) == 0 && std::scanf("%31s %u", name, &seed) == 2;
       std::puts("done")) {
    Random random(seed);
    attacks.at(name)(random);
  }
  return 0;
}

int SpoiledRegion(std::string_view fault) {
  if (fault == "unsealed" || fault == "size") {
    const int memfd = memfd_create("not a region", MFD_ALLOW_SEALING);
    if (fault == "size") fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
    return memfd;
  }
  const SharedRegion shared = CreateRegion();
  abi::Geometry& geometry = shared.region->header.geometry;
  if (fault == "header") ++shared.region->header.magic;
  if (fault == "past-the-end") geometry.chunks.offset += 64;
  if (fault == "wrapping") geometry.dictionary.offset = uint64_t{0} - 64;
  if (fault == "misaligned") ++geometry.rings.offset;
  return shared.memfd.Get();
}

int SayBadHello(std::string_view fault) {
  const std::string dir = abi::RuntimeDirCandidates().front();
  abi::Hello hello = DescribeProcess();
  if (fault == "version") ++hello.version.major;
  int connection = -1;
  if (fault == "short" || fault == "long" || fault == "silent") {
    sockaddr_un address{AF_UNIX, {}};
    (dir + abi::kAgentSocket).copy(address.sun_path, sizeof(address.sun_path) - 1);
    connection = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    if (connect(connection, reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0) return 1;
    const std::array twice = {hello, hello};
    if (fault != "silent") send(connection, &twice, fault == "long" ? sizeof(twice) : 2, 0);
  } else {
    connection = ConnectToDaemon(dir, hello, SpoiledRegion(fault)).Get();
  }
  char byte = 0;
  std::puts(connection < 0                      ? "no daemon"
            : recv(connection, &byte, 1, 0) > 0 ? "served"
                                                : "refused");
  return 0;
}

}  // namespace
}  // namespace tracerd::agent

int main(int argc, char** argv) {
  // Never a daemon that the test did not start.
  if (std::getenv(tracerd::abi::kRuntimeDirVariable) == nullptr) return 2;
  return argc == 3 ? tracerd::agent::SayBadHello(argv[2]) : tracerd::agent::Attack();
}
