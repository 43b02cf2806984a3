#pragma once

#include "proto/handshake.h"

namespace tracerd::agent {

// Names this process from its command line and from what launchers put in the environment.
// Reads the environment, so call it on one of the program's threads.
abi::Hello DescribeProcess();

}  // namespace tracerd::agent
