#include "daemon/ship/webhook.h"

#include <absl/strings/str_replace.h>

#include "base/json_writer.h"
#include "daemon/ship/http.h"

namespace tracerd::ship {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr size_t kMostWaiting = 256;
constexpr int kTimeoutSeconds = 10;
constexpr auto kFirstPause = 500ms;
constexpr int kMostTries = 10;  // which take at least four minutes
constexpr auto kTimeToFinish = 2s;

std::string JsonOf(const v1::Incident& incident) {
  // Slack and its like show "text", and take these characters for markup.
  const std::string text = absl::StrReplaceAll(
      fmt::format("{} in {}'s job {} on {}: {}", incident.trigger(), incident.user(),
                  incident.job(), incident.host(), incident.headline()),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
  JsonWriter json;
  json.Object([&] {
    json.Key("id").Add(incident.id()).Key("time_us").Add(incident.time_us());
    json.Key("host").Add(incident.host()).Key("job").Add(incident.job());
    json.Key("user").Add(incident.user()).Key("uid").Add(incident.uid());
    json.Key("trigger").Add(incident.trigger()).Key("reason").Add(incident.reason());
    json.Key("headline").Add(incident.headline()).Key("snapshot").TextOrNull(incident.snapshot());
    json.Key("text").Add(text);
  });
  return json.Take();
}

}  // namespace

Webhook::Webhook(runtime::ShipSettings settings)
    : settings_(std::move(settings)),
      thread_([this](const std::stop_token& stop) { Work(stop); }) {}

void Webhook::Post(const v1::Incident& incident) {
  const std::lock_guard held(lock_);
  bodies_.push_back(JsonOf(incident));
  if (bodies_.size() > kMostWaiting) {
    bodies_.pop_front();
    ++drops_;
  }
  has_work_.notify_one();
}

void Webhook::Read(runtime::FleetReadings& readings) const {
  readings.webhook_failures = trouble_.failures();
  readings.webhook_drops = drops_;
  trouble_.AppendTo(readings.warnings);
}

absl::Status Webhook::Try(const std::string& body,
                          const std::function<bool()>& should_give_up) const {
  const absl::StatusOr<HttpResponse> response =
      Send({.url = settings_.webhook,
            .headers = {"Content-Type: application/json", "Expect:"},
            .ca_file = settings_.ca_file,
            .body = body,
            .timeout_s = kTimeoutSeconds,
            .should_give_up = should_give_up});
  if (response.ok() && response->is_ok()) return absl::OkStatus();
  const bool may_pass = !response.ok() || response->status >= 500 || response->status == 408 ||
                        response->status == 429;
  return {may_pass ? absl::StatusCode::kUnavailable : absl::StatusCode::kFailedPrecondition,
          fmt::format("the webhook failed: {}. Check its URL and its receiver.",
                      response.ok() ? fmt::format("it answers {}", response->status)
                                    : MessageOf(response.status()))};
}

void Webhook::Work(const std::stop_token& stop) {
  Clock::time_point deadline = Clock::time_point::max();
  const auto is_out_of_time = [&] {
    if (stop.stop_requested()) deadline = std::min(deadline, Clock::now() + kTimeToFinish);
    return Clock::now() > deadline;
  };
  std::unique_lock held(lock_);
  while (has_work_.wait(held, stop, [&] { return !bodies_.empty(); }) && !is_out_of_time()) {
    const std::string body = std::move(bodies_.front());
    bodies_.pop_front();
    for (int tries = 1;; ++tries) {
      held.unlock();
      const absl::Status status = Try(body, is_out_of_time);
      held.lock();
      if (trouble_.Note(status)) break;
      if (!absl::IsUnavailable(status) || tries == kMostTries || stop.stop_requested()) {
        ++drops_;
        break;
      }
      has_work_.wait_for(held, stop, kFirstPause * (1 << (tries - 1)), [] { return false; });
    }
  }
}

}  // namespace tracerd::ship
