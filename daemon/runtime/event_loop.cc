#include "daemon/runtime/event_loop.h"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>

namespace tracerd::runtime {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;

struct ReadWatch {
  asio::posix::stream_descriptor descriptor;
  std::function<void()> callback;

  ReadWatch(asio::io_context& io, int fd, std::function<void()> on_readable)
      : descriptor(io, fd), callback(std::move(on_readable)) {}
  ReadWatch(const ReadWatch&) = delete;
  ReadWatch& operator=(const ReadWatch&) = delete;
  ~ReadWatch() { descriptor.release(); }
};

void WaitUntilReadable(const std::shared_ptr<ReadWatch>& watch) {
  const auto on_ready = [weak = std::weak_ptr(watch)](const error_code& error) {
    if (error || weak.expired()) return;
    const std::function<void()> callback = weak.lock()->callback;  // it may destroy the watch
    callback();
    if (const auto alive = weak.lock()) WaitUntilReadable(alive);
  };
  watch->descriptor.async_wait(asio::posix::descriptor_base::wait_read, on_ready);
}

// Asio still delivers what was due when its source was destroyed.
template <typename Source>
auto WhileAlive(const std::shared_ptr<Source>& source, std::function<void()> callback) {
  return [weak = std::weak_ptr(source), callback = std::move(callback)](const error_code& error,
                                                                        auto... /*signal*/) {
    if (!error && !weak.expired()) callback();
  };
}

void Repeat(const std::shared_ptr<asio::steady_timer>& timer, std::chrono::nanoseconds period,
            const std::function<void()>& callback) {
  timer->expires_after(period);
  timer->async_wait(WhileAlive(timer, [weak = std::weak_ptr(timer), period, callback] {
    Repeat(weak.lock(), period, callback);
    callback();
  }));
}

void WaitForSignals(const std::shared_ptr<asio::signal_set>& set,
                    const std::function<void()>& callback) {
  set->async_wait(WhileAlive(set, [weak = std::weak_ptr(set), callback] {
    WaitForSignals(weak.lock(), callback);
    callback();
  }));
}

}  // namespace

struct EventLoop::Context {
  asio::io_context io{1};
};

EventLoop::EventLoop() : context_(std::make_unique<Context>()) {}

EventLoop::~EventLoop() = default;

void EventLoop::Run() {
  const auto keep_running = asio::make_work_guard(context_->io);
  context_->io.run();
}

void EventLoop::Stop() { context_->io.stop(); }

void EventLoop::Post(std::function<void()> task) { asio::post(context_->io, std::move(task)); }

EventLoop::Watch EventLoop::WhenReadable(int fd, std::function<void()> callback) {
  auto watch = std::make_shared<ReadWatch>(context_->io, fd, std::move(callback));
  WaitUntilReadable(watch);
  return watch;
}

EventLoop::Watch EventLoop::After(std::chrono::nanoseconds delay, std::function<void()> callback) {
  auto timer = std::make_shared<asio::steady_timer>(context_->io, delay);
  timer->async_wait(WhileAlive(timer, std::move(callback)));
  return timer;
}

EventLoop::Watch EventLoop::Every(std::chrono::nanoseconds period,
                                  const std::function<void()>& callback) {
  auto timer = std::make_shared<asio::steady_timer>(context_->io);
  Repeat(timer, period, callback);
  return timer;
}

EventLoop::Watch EventLoop::OnSignal(const std::vector<int>& signals,
                                     const std::function<void()>& callback) {
  auto set = std::make_shared<asio::signal_set>(context_->io);
  for (const int signal : signals) set->add(signal);
  WaitForSignals(set, callback);
  return set;
}

}  // namespace tracerd::runtime
