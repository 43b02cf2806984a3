// Replays a script: spans through the C API, and CUDA calls through the stand-in.
//
// Each line is a letter and its fields, with any name last. tests/e2e/replay_script.py writes them.
//   T                                              what follows runs on a new thread
//   B kind name / E                                begin and end a span
//   W kind stream ns copy source target name       work for the next call
//   C is_driver callback_id name                   a call; without a name it is not reported
//   S                                              end a step
//   P                                              print "paused", and wait for a line on stdin
#include <cuda.h>

#include <deque>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "tests/cuda_standin/standin.h"
#include "tracerd.hpp"

namespace {

std::string RestOfLine(std::istream& in) {
  std::string rest;
  std::getline(in >> std::ws, rest);
  return rest;
}

uint64_t Number(std::istream& in) {
  uint64_t number = 0;
  in >> number;
  return number;
}

void Play(const std::vector<std::string>& lines) {
  std::deque<tracerd::Span> open;
  std::deque<std::string> kernel_names;
  std::vector<StandinWork> work;
  for (const std::string& line : lines) {
    std::istringstream in(line.substr(1));
    if (line[0] == 'B') {
      const auto kind = static_cast<tracerd_kind>(Number(in));
      open.emplace_back(tracerd::Name(RestOfLine(in)), kind);
    } else if (line[0] == 'E') {
      open.pop_back();
    } else if (line[0] == 'W') {
      StandinWork& piece = work.emplace_back();
      piece.kind = static_cast<StandinWorkKind>(Number(in));
      piece.stream = Number(in);
      piece.duration_ns = Number(in);
      piece.copy_kind = Number(in);
      piece.source_memory = Number(in);
      piece.target_memory = Number(in);
      piece.kernel_name = kernel_names.emplace_back(RestOfLine(in)).c_str();
    } else if (line[0] == 'C') {
      const bool is_driver = Number(in) != 0;
      const uint32_t callback_id = Number(in);
      const std::string name = RestOfLine(in);
      StandinCall(is_driver, callback_id, name.empty() ? nullptr : name.c_str(), work.data(),
                  work.size());
      work.clear();
      kernel_names.clear();
    } else if (line[0] == 'S') {
      tracerd::Step();
    } else if (line[0] == 'P') {
      std::cout << "paused" << std::endl;
      std::cin.ignore(1024, '\n');
    }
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
  tracerd_init();
  {
    std::vector<std::jthread> threads;
    threads.reserve(scripts.size());
    for (const std::vector<std::string>& script : scripts) threads.emplace_back(Play, script);
  }
  return 0;
}
