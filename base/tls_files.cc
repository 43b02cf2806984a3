#include "base/tls_files.h"

#include <fcntl.h>

#include "base/file.h"

namespace tracerd {
namespace {

constexpr size_t kMaxBytes = size_t{1} << 20;
constexpr const char* kAdvice =
    "--tls-dir needs ca.crt, tls.crt and tls.key; tracerd-test-ca makes some for a trial.";

absl::StatusOr<std::string> ReadPem(const std::filesystem::path& path, const std::string& label) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const int error = errno;
  if (!file.valid()) return SystemError(error, "cannot read " + path.string(), kAdvice);
  std::string text = ReadAt(file.get(), 0, kMaxBytes);
  const size_t first = text.find("-----BEGIN ");
  const size_t last = text.rfind("-----END ");
  if (first == std::string::npos || last == std::string::npos ||
      text.find(label + "-----", first) == std::string::npos) {
    return absl::InvalidArgumentError(path.string() + " holds no whole " + label +
                                      " in PEM form. " + kAdvice);
  }
  if (text.find("ENCRYPTED") != std::string::npos) {
    return absl::InvalidArgumentError(path.string() +
                                      " has a passphrase. Remove it with `openssl pkey`.");
  }
  return text.erase(0, first);  // such as a byte-order mark
}

}  // namespace

absl::StatusOr<TlsFiles> ReadTlsFiles(const std::filesystem::path& dir) {
  TlsFiles files;
  ASSIGN_OR_RETURN(files.authority, ReadPem(dir / "ca.crt", "CERTIFICATE"));
  ASSIGN_OR_RETURN(files.certificate, ReadPem(dir / "tls.crt", "CERTIFICATE"));
  ASSIGN_OR_RETURN(files.key, ReadPem(dir / "tls.key", "PRIVATE KEY"));
  return files;
}

}  // namespace tracerd
