// One HTTP request, through libcurl. It follows no redirect.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/status.h"

namespace tracerd::ship {

struct HttpRequest {
  std::string url;
  std::vector<std::string> headers;
  std::string ca_file;  // empty for the system's
  // It PUTs the file if there is one, and else POSTs the body.
  int file = -1;
  std::string body{};
  // Unless `region` is empty, it is signed for S3.
  std::string region{};
  std::string key_id{};
  std::string secret{};
  int timeout_s = 0;  // 0: for as long as it makes progress
  std::function<bool()> should_give_up{};
};

struct HttpResponse {
  long status = 0;
  std::string body;  // its beginning

  bool is_ok() const { return status / 100 == 2; }
};

// Call it before any thread sends.
void StartHttp();
// An error's message is a phrase, which names neither the URL nor a key.
absl::StatusOr<HttpResponse> Send(const HttpRequest& request);

}  // namespace tracerd::ship
