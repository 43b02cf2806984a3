#include "daemon/api/page_server.h"

#include <sys/resource.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/write.hpp>
#include <deque>
#include <sstream>
#include <thread>

namespace tracerd::api {
namespace {

using namespace std::chrono_literals;
namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

constexpr size_t kMostClients = 256;
constexpr uint32_t kMostHeaderBytes = 16 << 10;
// To send the request, and again to read the answer.
constexpr auto kPatience = 10s;

// Most descriptors must stay free for jobs.
size_t MostClients() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return kMostClients;
  return std::clamp<size_t>(limit.rlim_cur / 4, 1, kMostClients);
}

// It lives while a read, a write or the page is awaited for it.
struct Client {
  tcp::socket socket;
  asio::steady_timer deadline;
  boost::beast::flat_buffer received;
  http::request_parser<http::empty_body> request;
  std::string header;  // of the answer

  explicit Client(tcp::socket connected)
      : socket(std::move(connected)), deadline(socket.get_executor()) {
    request.header_limit(kMostHeaderBytes);
  }
};

void Drop(const std::weak_ptr<Client>& client) {
  error_code ignored;
  // NOLINTNEXTLINE(bugprone-unused-return-value): it returns `ignored`
  if (const auto alive = client.lock()) alive->socket.close(ignored);
}

void RestartDeadline(const std::shared_ptr<Client>& client) {
  client->deadline.expires_after(kPatience);
  client->deadline.async_wait([weak = std::weak_ptr(client)](const error_code& error) {
    if (!error) Drop(weak);
  });
}

class Server final : public PageServer {
 public:
  explicit Server(Route route) : route_(std::move(route)) {}
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() override {
    io_.stop();
    if (thread_.joinable()) thread_.join();
  }

  uint16_t port() const override { return port_; }

  error_code Start(const std::string& host, const std::string& port) {
    error_code error;
    for (const auto& entry : tcp::resolver(io_).resolve(host, port, error)) {
      error = Listen(entry.endpoint());
      // As for gRPC, [::] means every address, also under a kernel without IPv6.
      if (error == asio::error::address_family_not_supported && host == "::")
        error = Listen({tcp::v4(), entry.endpoint().port()});
      if (!error) break;
    }
    if (error) return error;
    Accept();
    thread_ = std::thread([this] { io_.run(); });
    return {};
  }

 private:
  error_code Listen(const tcp::endpoint& address) {
    try {
      acceptor_ = tcp::acceptor(io_, address.protocol());
      acceptor_.set_option(tcp::acceptor::reuse_address(true));
      if (address.address().is_v6()) acceptor_.set_option(asio::ip::v6_only(false));
      acceptor_.bind(address);
      acceptor_.listen();
      port_ = acceptor_.local_endpoint().port();
    } catch (const boost::system::system_error& failure) {
      return failure.code();
    }
    return {};
  }

  void Accept() {
    acceptor_.async_accept([this](const error_code& error, tcp::socket socket) {
      if (!error) {
        Admit(std::make_shared<Client>(std::move(socket)));
        return Accept();
      }
      // Without a free descriptor, trying again at once would spin.
      pause_.expires_after(200ms);
      pause_.async_wait([this](const error_code& /*error*/) { Accept(); });
    });
  }

  // The oldest makes way: refusing the newest would let idle clients shut everyone out.
  void Admit(const std::shared_ptr<Client>& client) {
    std::erase_if(clients_, [](const std::weak_ptr<Client>& each) { return each.expired(); });
    if (clients_.size() >= most_clients_) {
      Drop(clients_.front());
      clients_.pop_front();
    }
    clients_.push_back(client);
    RestartDeadline(client);
    http::async_read_header(
        client->socket, client->received, client->request,
        [this, client](const error_code& error, size_t /*bytes*/) { OnRequest(client, error); });
  }

  void OnRequest(const std::shared_ptr<Client>& client, const error_code& error) {
    if (error == http::error::end_of_stream || !client->socket.is_open()) return;
    if (error) return Send(client, std::make_shared<Page>(Page{400, "the request is malformed\n"}));
    const auto& request = client->request.get();
    const bool is_read =
        request.method() == http::verb::get || request.method() == http::verb::head;
    if (!is_read || request.target().substr(0, request.target().find('?')) != route_.path)
      return Send(client, std::make_shared<Page>(Page{404, "there is only " + route_.path + "\n"}));
    waiting_.push_back(client);
    if (waiting_.size() > 1) return;
    asio::post(io_, [this] {
      const auto page = std::make_shared<Page>(route_.make());
      for (const std::shared_ptr<Client>& each : std::exchange(waiting_, {})) Send(each, page);
    });
  }

  void Send(const std::shared_ptr<Client>& client, const std::shared_ptr<const Page>& page) const {
    http::response<http::empty_body> answer;
    answer.result(page->status);
    answer.set(http::field::content_type, route_.content_type);
    answer.content_length(page->text.size());
    answer.keep_alive(false);
    client->header = (std::ostringstream() << answer.base()).str();
    const size_t length =
        client->request.get().method() == http::verb::head ? 0 : page->text.size();
    const std::array<asio::const_buffer, 2> parts = {asio::buffer(client->header),
                                                     asio::buffer(page->text, length)};
    RestartDeadline(client);
    asio::async_write(client->socket, parts,
                      [client, page](const error_code& /*error*/, size_t /*bytes*/) {});
  }

  const Route route_;
  const size_t most_clients_ = MostClients();
  asio::io_context io_{1};
  tcp::acceptor acceptor_{io_};
  asio::steady_timer pause_{io_};
  uint16_t port_ = 0;
  std::deque<std::weak_ptr<Client>> clients_;     // the oldest first
  std::vector<std::shared_ptr<Client>> waiting_;  // for the page
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PageServer>> PageServer::Start(const std::string& host,
                                                              const std::string& port,
                                                              Route route) {
  auto server = std::make_unique<Server>(std::move(route));
  if (const error_code error = server->Start(host, port))
    return absl::UnavailableError(error.message());
  return server;
}

}  // namespace tracerd::api
