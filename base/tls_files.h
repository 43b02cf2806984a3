#pragma once

#include <filesystem>
#include <string>

#include "base/status.h"

namespace tracerd {

// PEM texts.
struct TlsFiles {
  std::string authority;
  std::string certificate;
  std::string key;

  bool operator==(const TlsFiles&) const = default;
};

// ca.crt, tls.crt and tls.key, as in a Kubernetes secret.
absl::StatusOr<TlsFiles> ReadTlsFiles(const std::filesystem::path& dir);

}  // namespace tracerd
