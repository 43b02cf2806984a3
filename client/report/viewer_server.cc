#include "client/report/viewer_server.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <httplib.h>

#include <algorithm>
#include <csignal>
#include <random>
#include <thread>

#include "base/host_name.h"
#include "client/launch/subprocess.h"
#include "client/output/terminal.h"

namespace tracerd::report {
namespace {

constexpr const char* kLoopback = "127.0.0.1";
constexpr size_t kPieceBytes = size_t{1} << 20;

// Other users of this machine can reach the port, so the path is a secret.
std::string SecretPath(std::string name) {
  std::replace_if(
      name.begin(), name.end(), [](char c) { return !absl::ascii_isalnum(c) && c != '.'; }, '-');
  std::random_device random;
  return fmt::format("/{:08x}{:08x}{:08x}{:08x}/{}", random(), random(), random(), random(), name);
}

std::string OriginOf(const std::string& url) {
  return url.substr(0, url.find('/', url.find("//") + 2));
}

bool HasDesktop() {
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  return (is_set("DISPLAY") || is_set("WAYLAND_DISPLAY")) && !is_set("SSH_CONNECTION");
}

void OpenInBrowser(const std::string& url) {
  if (!HasDesktop() || !launch::FindProgram("xdg-open")) return;
  launch::SpawnOptions options;
  options.command = {"xdg-open", url};
  options.output = STDERR_FILENO;
  options.in_new_session = true;
  if (const auto child = launch::Spawn(options); !child.ok())
    output::Warn(MessageOf(child.status()));
}

void SendFile(int fd, httplib::Response& response) {
  response.set_content_provider(FileSize(fd), "application/octet-stream",
                                [fd](size_t offset, size_t length, httplib::DataSink& sink) {
                                  const std::string piece =
                                      ReadAt(fd, offset, std::min(length, kPieceBytes));
                                  return !piece.empty() && sink.write(piece.data(), piece.size());
                                });
}

}  // namespace

ViewerServer::ViewerServer() : server_(std::make_unique<httplib::Server>()) {}
ViewerServer::ViewerServer(ViewerServer&& other) noexcept = default;
ViewerServer::~ViewerServer() = default;

absl::StatusOr<ViewerServer> ViewerServer::Listen(const std::string& ui, int port) {
  ViewerServer viewer;
  viewer.ui_ = ui.substr(0, ui.find_last_not_of('/') + 1);
  // The library's default, SO_REUSEPORT, would let two servers share the port.
  viewer.server_->set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });
  viewer.port_ = port == 0 ? viewer.server_->bind_to_any_port(kLoopback)
                 : viewer.server_->bind_to_port(kLoopback, port) ? port
                                                                 : -1;
  if (viewer.port_ > 0) return viewer;
  const int error = errno;
  return SystemError(error, fmt::format("cannot listen on {}:{}", kLoopback, port),
                     "End what uses it, such as another `tracectl open`, or choose a --port.");
}

absl::Status ViewerServer::Serve(int fd, const std::string& name, bool opens_browser) {
  const std::string path = SecretPath(name);
  server_->set_keep_alive_max_count(1);
  server_->set_payload_max_length(kPieceBytes);
  server_->set_pre_routing_handler(
      [&](const httplib::Request& request, httplib::Response& response) {
        response.set_header("Access-Control-Allow-Origin", OriginOf(ui_));
        response.set_header("Cache-Control", "no-store");
        response.status = request.path == path ? 200 : 404;
        if (request.path == path && request.method == "OPTIONS") {
          response.set_header("Access-Control-Allow-Private-Network", "true");
        } else if (request.path == path) {
          SendFile(fd, response);
        }
        return httplib::Server::HandlerResponse::Handled;
      });

  sigset_t endings;
  sigemptyset(&endings);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&endings, signal);
  pthread_sigmask(SIG_BLOCK, &endings, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  std::atomic<bool> has_ended = false;
  bool has_failed = false;
  std::thread listener([&] {
    has_failed = !server_->listen_after_bind();
    has_ended = true;
    kill(getpid(), SIGTERM);
  });

  const std::string url = fmt::format("{}/#!/?url=http://{}:{}{}", ui_, kLoopback, port_, path);
  output::PrintLine(stdout, url);
  output::Inform("open that link. The trace goes only to your browser. Ctrl-C ends this.");
  output::Inform(fmt::format(
      "if the browser is on another machine, first run there: ssh -N -L {0}:{1}:{0} {2}", port_,
      kLoopback, HostName()));
  if (opens_browser) OpenInBrowser(url);

  int signal = 0;
  sigwait(&endings, &signal);
  // stop() does nothing to a server that has not yet begun.
  while (!server_->is_running() && !has_ended) std::this_thread::yield();
  server_->stop();
  listener.join();
  if (!has_failed) return absl::OkStatus();
  return absl::UnavailableError("the server stopped accepting connections. Run the command again.");
}

}  // namespace tracerd::report
