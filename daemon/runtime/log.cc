#include "daemon/runtime/log.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

namespace tracerd::runtime {
namespace {

using namespace std::chrono_literals;

class SyslogPriority final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& message, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    constexpr std::string_view kByLevel = "7764322";
    out.push_back(kByLevel[message.level]);
  }
  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<SyslogPriority>();
  }
};

// The variable is inherited by children whose stderr goes elsewhere.
bool GoesToJournal() {
  const char* stream = std::getenv("JOURNAL_STREAM");
  struct stat ours {};
  return stream != nullptr && fstat(STDERR_FILENO, &ours) == 0 &&
         fmt::format("{}:{}", ours.st_dev, ours.st_ino) == stream;
}

}  // namespace

void StartLogging() {
  spdlog::set_default_logger(spdlog::stderr_color_mt("tracerd"));
  if (!GoesToJournal()) return;
  auto formatter = std::make_unique<spdlog::pattern_formatter>();
  formatter->add_flag<SyslogPriority>('*').set_pattern("<%*>%v");
  spdlog::set_formatter(std::move(formatter));
}

void SetLogLevel(const std::string& level) { spdlog::set_level(spdlog::level::from_str(level)); }

bool LogLimiter::Allows() {
  const auto now = std::chrono::steady_clock::now();
  if (now < quiet_until_.load()) return false;
  quiet_until_ = now + 10s;
  return true;
}

}  // namespace tracerd::runtime
