// Hands one file to the Perfetto UI, which fetches it from loopback and reads it in the browser.
#pragma once

#include <memory>
#include <string>

#include "base/status.h"

namespace httplib {
class Server;
}

namespace tracerd::report {

class ViewerServer {
 public:
  // The one port that every version of the UI may fetch from.
  static constexpr int kUsualPort = 9001;

  // `ui` is the only site that may read the file. Port 0 takes any free one.
  static absl::StatusOr<ViewerServer> Listen(const std::string& ui, int port);

  ViewerServer(ViewerServer&& other) noexcept;
  ViewerServer& operator=(ViewerServer&&) = delete;
  ~ViewerServer();

  // Serves the file under that name until SIGINT, SIGTERM or SIGHUP.
  absl::Status Serve(int fd, const std::string& name, bool opens_browser);

 private:
  ViewerServer();

  std::unique_ptr<httplib::Server> server_;
  std::string ui_;
  int port_ = 0;
};

}  // namespace tracerd::report
