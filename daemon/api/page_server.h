// Serves one page of text over HTTP, from one thread that never waits for a client. So clients that
// are idle or slow cost a descriptor each, and delay nobody.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/status.h"

namespace tracerd::api {

class PageServer {
 public:
  struct Page {
    unsigned status = 0;
    std::string text;
  };
  struct Route {
    std::string path;
    std::string content_type;
    // Runs on the server's thread, once for all the requests that wait.
    std::function<Page()> make;
  };

  // An error's message is only the system's cause.
  static absl::StatusOr<std::unique_ptr<PageServer>> Start(const std::string& host,
                                                           const std::string& port, Route route);

  virtual ~PageServer() = default;

  virtual uint16_t port() const = 0;
};

}  // namespace tracerd::api
