// Replays a script: spans through the C API, and CUDA calls through the stand-in. With NVTX defined
// it is a program that knows nothing of tracerd, and its spans are NVTX ranges.
//
// Each line is a letter and its fields, with any name last. tests/e2e/replay_script.py writes them.
//   T                                              what follows runs on a new thread
//   B kind name / E                                begin and end a span
//   W kind stream ns copy source target name       work for the next call
//   K registers shared grid... block...            the shape of that work
//   D device delay_ns has_times graph_node         its place and its times
//   C is_driver callback_id name                   a call; without a name it is not reported
//   F seconds per_second                           launch that work again and again, at that pace
//   N node original                                a graph's node is captured, or cloned
//   R stream event / Y kind stream event           record an event; wait
//   Q event is_done                                poll an event
//   O kind                                         overhead
//   S                                              end a step
//   Z ns                                           sleep
//   P                                              print "paused", and wait for a line on stdin
#include <cuda.h>

#include <chrono>
#include <deque>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "tests/cuda_standin/standin.h"
#ifdef NVTX
#include <nvtx3/nvToolsExt.h>
#else
#include "tracerd.hpp"
#endif

namespace {

std::string RestOfLine(std::istream& in) {
  std::string rest;
  std::getline(in >> std::ws, rest);
  return rest;
}

template <typename... Fields>
void Read(std::istream& in, Fields&... fields) {
  const auto read = [&]<typename Field>(Field& field) {
    int64_t number = 0;
    in >> number;
    field = static_cast<Field>(number);
  };
  (read(fields), ...);
}

class Player {
 public:
  void Play(char letter, std::istream& in) {
    if (PlayHostLine(letter, in)) return;
    std::array<uint64_t, 3> n{};
    if (letter == 'W') {
      StandinWork& piece = work_.emplace_back();
      Read(in, piece.kind, piece.stream, piece.duration_ns, piece.copy_kind, piece.source_memory,
           piece.target_memory);
      piece.kernel_name = kernel_names_.emplace_back(RestOfLine(in)).c_str();
    } else if (letter == 'K') {
      StandinWork& piece = work_.back();
      Read(in, piece.registers, piece.shared_bytes, piece.grid[0], piece.grid[1], piece.grid[2],
           piece.block[0], piece.block[1], piece.block[2]);
    } else if (letter == 'D') {
      StandinWork& piece = work_.back();
      Read(in, piece.device, piece.delay_ns, piece.has_times, piece.graph_node);
    } else if (letter == 'C') {
      Read(in, n[0], n[1]);
      const std::string name = RestOfLine(in);
      StandinCall(n[0] != 0, n[1], name.empty() ? nullptr : name.c_str(), work_.data(),
                  work_.size());
      work_.clear();
      kernel_names_.clear();
    } else if (letter == 'P') {
      std::cout << "paused" << std::endl;
      std::cin.ignore(1024, '\n');
    } else {
      Read(in, n[0], n[1], n[2]);
      if (letter == 'F') Flood(n[0], n[1]);
      if (letter == 'Z') std::this_thread::sleep_for(std::chrono::nanoseconds(n[0]));
      if (letter == 'N') StandinGraphNode(n[0], n[1]);
      if (letter == 'R') StandinRecordEvent(n[0], n[1]);
      if (letter == 'Y') StandinWait(n[0], n[1], n[2]);
      if (letter == 'Q') StandinPoll(n[0], n[1] != 0);
      if (letter == 'O') StandinOverhead(n[0]);
    }
  }

 private:
#ifdef NVTX
  static bool PlayHostLine(char letter, std::istream& in) {
    int kind = 0;
    if (letter == 'B' && in >> kind) nvtxRangePushA(RestOfLine(in).c_str());
    if (letter == 'E') nvtxRangePop();
    return letter == 'B' || letter == 'E';
  }
#else
  bool PlayHostLine(char letter, std::istream& in) {
    int kind = 0;
    if (letter == 'B' && in >> kind)
      open_.emplace_back(tracerd::Name(RestOfLine(in)), static_cast<tracerd_kind>(kind));
    if (letter == 'E') open_.pop_back();
    if (letter == 'S') tracerd::Step();
    return letter == 'B' || letter == 'E' || letter == 'S';
  }

  std::deque<tracerd::Span> open_;
#endif

  void Flood(uint64_t seconds, uint64_t per_second) {
    const auto start = std::chrono::steady_clock::now();
    for (uint64_t sent = 0; sent < seconds * per_second; sent += work_.size()) {
      std::this_thread::sleep_until(start +
                                    std::chrono::nanoseconds(sent * 1'000'000'000 / per_second));
      StandinCall(false, 311, "cudaGraphLaunch", work_.data(), work_.size());
    }
  }

  std::deque<std::string> kernel_names_;
  std::vector<StandinWork> work_;
};

void Play(const std::vector<std::string>& lines) {
  Player player;
  for (const std::string& line : lines) {
    std::istringstream in(line.substr(1));
    player.Play(line[0], in);
  }
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc != 2) return 2;
  std::vector<std::vector<std::string>> scripts;
  std::ifstream file(argv[1]);
  for (std::string line; std::getline(file, line);) {
    line == "T" ? (void)scripts.emplace_back() : scripts.back().push_back(line);
  }
  cuInit(0);
#ifndef NVTX
  tracerd_init();
#endif
  {
    std::vector<std::jthread> threads;
    threads.reserve(scripts.size());
    for (const std::vector<std::string>& script : scripts) threads.emplace_back(Play, script);
  }
  return 0;
}
