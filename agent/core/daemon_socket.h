// The agent's end of the socket that proto/handshake.h describes.
#pragma once

#include <string>

#include "agent/core/guest.h"
#include "proto/handshake.h"

namespace tracerd::agent {

// Connects and sends the hello with the memfd. Never blocks. On failure Get() gives -1.
GuestFd ConnectToDaemon(const std::string& runtime_dir, abi::Hello hello, int memfd);

// Sleeps until a schedule comes. False when the connection is over.
bool ReceiveSchedule(const GuestFd& socket, abi::Schedule& schedule);

// Whether a message, or the end of the connection, has come within that time.
bool AwaitMessage(const GuestFd& socket, int milliseconds);

bool HasHungUp(const GuestFd& socket);

void SendApplied(const GuestFd& socket, uint32_t serial);

}  // namespace tracerd::agent
