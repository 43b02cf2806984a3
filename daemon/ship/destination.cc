#include "daemon/ship/destination.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <fmt/format.h>

#include "base/output_file.h"
#include "base/scratch_file.h"
#include "daemon/ship/http.h"

namespace tracerd::ship {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostCredentialBytes = size_t{1} << 20;

struct Credentials {
  std::string key_id;
  std::string secret;
  std::string token;
};

// Of the profile "default". Lines before any profile belong to it.
absl::StatusOr<std::map<std::string, std::string>> ReadProfile(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file.valid()) return SystemError(errno, "cannot read " + path, "Check ship-credentials.");
  const std::string text = ReadAt(file.get(), 0, kMostCredentialBytes);
  std::map<std::string, std::string> values;
  bool is_default = true;
  for (absl::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xef\xbb\xbf"), absl::ByAnyChar("\r\n"))) {
    line = absl::StripAsciiWhitespace(line);
    if (absl::StartsWith(line, "[")) is_default = absl::StartsWith(line, "[default]");
    const std::pair<absl::string_view, absl::string_view> entry =
        absl::StrSplit(line, absl::MaxSplits('=', 1));
    if (is_default) {
      values[absl::AsciiStrToUpper(absl::StripAsciiWhitespace(entry.first))] =
          std::string(absl::StripAsciiWhitespace(entry.second));
    }
  }
  return values;
}

// The file is read for each upload, as keys are often rotated.
absl::StatusOr<Credentials> FindCredentials(const std::string& path) {
  std::map<std::string, std::string> profile;
  if (!path.empty()) {
    ASSIGN_OR_RETURN(profile, ReadProfile(path));
  }
  const auto get = [&](const char* name) -> std::string {
    const char* variable = path.empty() ? std::getenv(name) : nullptr;
    return variable != nullptr ? std::string(absl::StripAsciiWhitespace(variable)) : profile[name];
  };
  Credentials credentials{get("AWS_ACCESS_KEY_ID"), get("AWS_SECRET_ACCESS_KEY"),
                          get("AWS_SESSION_TOKEN")};
  if (!credentials.key_id.empty() && !credentials.secret.empty()) return credentials;
  return absl::FailedPreconditionError(
      path.empty() ? "ship-to needs the bucket's keys. Name a file with ship-credentials, or set "
                     "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
                   : path +
                         " lacks the bucket's keys. Write aws_access_key_id = ... and "
                         "aws_secret_access_key = ... under [default], in UTF-8.");
}

// The rest of an error's body may repeat what was signed.
std::string ErrorCodeOf(const HttpResponse& response) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(response.body, "<Code>");
  return {parts.second.begin(), std::ranges::find_if_not(parts.second, absl::ascii_isalnum)};
}

absl::Status PutInBucket(const runtime::ShipSettings& settings, const std::string& key, int file,
                         const std::function<bool()>& should_give_up) {
  ASSIGN_OR_RETURN(const Credentials credentials, FindCredentials(settings.credentials_file));
  HttpRequest request{.url = settings.destination + "/" + absl::StrReplaceAll(key, {{"=", "%3D"}}),
                      .headers = {"x-amz-content-sha256: UNSIGNED-PAYLOAD"},
                      .ca_file = settings.ca_file,
                      .file = file,
                      .region = settings.region,
                      .key_id = credentials.key_id,
                      .secret = credentials.secret,
                      .should_give_up = should_give_up};
  if (!credentials.token.empty())
    request.headers.push_back("x-amz-security-token: " + credentials.token);
  const absl::StatusOr<HttpResponse> response = Send(request);
  if (response.ok() && response->is_ok()) return absl::OkStatus();
  const bool is_refused = response.ok() && response->status < 500;
  return absl::UnavailableError(fmt::format(
      "cannot ship to {}: {}. {}", settings.destination,
      response.ok() ? fmt::format("it answers {} {}", response->status, ErrorCodeOf(*response))
                    : MessageOf(response.status()),
      is_refused ? "Check the bucket, the keys and ship-region." : "The daemon keeps trying."));
}

// What is made has the directory's own permissions, and not the daemon's private ones.
absl::Status PutInDirectory(const fs::path& root, const fs::path& key, int file) {
  std::error_code error;
  const fs::perms mode = fs::status(root, error).permissions();
  if (error)
    return SystemError(error.value(), "cannot ship to " + root.string(), "Mount or make it.");
  fs::path path = root;
  for (const fs::path& part : key.parent_path()) {
    if (fs::create_directory(path /= part, error)) fs::permissions(path, mode, error);
  }
  ASSIGN_OR_RETURN(OutputFile copy, OutputFile::Create(root / key));
  RETURN_IF_ERROR(CopyFile(file, std::bind_front(&OutputFile::Write, &copy)));
  RETURN_IF_ERROR(copy.Commit());
  fs::permissions(root / key, mode & static_cast<fs::perms>(0644), error);
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckDestination(const runtime::ShipSettings& settings) {
  if (settings.destination.empty()) return absl::OkStatus();
  if (settings.goes_to_s3()) return FindCredentials(settings.credentials_file).status();
  std::error_code ignored;  // it may be on a file server that is down, which is reported later
  fs::create_directory(settings.destination, ignored);
  return absl::OkStatus();
}

absl::Status Put(const runtime::ShipSettings& settings, const std::string& key, int file,
                 const std::function<bool()>& should_give_up) {
  return settings.goes_to_s3() ? PutInBucket(settings, key, file, should_give_up)
                               : PutInDirectory(settings.destination, key, file);
}

}  // namespace tracerd::ship
