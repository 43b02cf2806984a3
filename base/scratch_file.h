// Moves bytes in and out of the files that CreateScratchFile makes.
#pragma once

#include <string>

#include "base/file.h"
#include "base/progress.h"

namespace tracerd {

// For a library that needs a name. The caller unlinks it.
absl::StatusOr<UniqueFd> CreateNamedScratchFile(std::string& path);

inline absl::Status AppendToScratch(int fd, std::string_view bytes) {
  const int error = WriteAll(fd, bytes);
  if (error == 0) return absl::OkStatus();
  return SystemError(error, "cannot write a scratch file", "Set TMPDIR to a bigger disk.");
}

inline absl::Status CopyFile(int fd, const ByteSink& sink, const Progress& progress = {}) {
  constexpr size_t kPieceBytes = size_t{1} << 20;
  const uint64_t size = FileSize(fd);
  for (uint64_t offset = 0; offset < size; offset += kPieceBytes) {
    const std::string piece = ReadAt(fd, offset, kPieceBytes);
    if (piece.size() < kPieceBytes && offset + piece.size() < size) {
      return absl::DataLossError("cannot read a file to its end. Check the disk, and try again.");
    }
    RETURN_IF_ERROR(sink(piece));
    if (progress) progress(offset, size);
  }
  return absl::OkStatus();
}

}  // namespace tracerd
