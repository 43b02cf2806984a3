// Interns names and stack frames by content.
//
// Finding a known entry takes no lock. The entries live in private memory, which a forked child
// inherits with its ids intact, and are copied to the region for the daemon.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "proto/shm_abi.h"

namespace tracerd::agent::dictionary {

// These give 0, and count it, once the dictionary is full.
uint32_t InternName(std::string_view text);
uint32_t InternCString(const char* text);
uint32_t InternFrame(const abi::FrameEntry& frame);
uint32_t InternModule(const abi::ModuleEntry& module);
uint32_t InternHandle(const abi::HandleEntry& handle);
uint32_t InternDevice(const abi::DeviceEntry& device);
uint32_t InternThreadName(const abi::ThreadNameEntry& thread);
uint32_t InternDeclaration(const abi::DeclarationEntry& declaration);
uint32_t InternTasks(std::span<const abi::TasksEntry> tasks);

// Copies every entry, past and future, to `region`.
void PublishTo(abi::Region* region);

// Held across fork, so that the child never sees half an entry.
void LockForFork();
void UnlockInParent();
void UnlockInChild();

}  // namespace tracerd::agent::dictionary
