// Tells who is at the other end of a connection.
#pragma once

#include <string>

#include "daemon/caller.h"
#include "daemon/settings.h"

namespace tracerd {

// By the kernel's word on the process that connected.
absl::StatusOr<Caller> CallerAtSocket(int socket, const AccessSettings& settings);

// By the common name of a certificate that has been verified. It may ask a name server.
absl::StatusOr<Caller> CallerWithCertificate(const std::string& name, const std::string& address,
                                             const AccessSettings& settings);

}  // namespace tracerd
