#include "daemon/ship/http.h"

#include <curl/curl.h>

#include <memory>

#include "base/file.h"

namespace tracerd::ship {
namespace {

constexpr long kConnectSeconds = 10;
constexpr long kStallSeconds = 30;
constexpr size_t kMostBodyBytes = 4096;

// The wheel's libcurl knows only the place that they had where it was built.
const char* FindAuthorities(const HttpRequest& request) {
  if (!request.ca_file.empty()) return request.ca_file.c_str();
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem"}) {
    if (access(path, R_OK) == 0) return path;
  }
  return nullptr;
}

struct Transfer {
  const HttpRequest& request;
  uint64_t sent = 0;
  HttpResponse response{};

  static size_t Read(char* buffer, size_t /*one*/, size_t size, Transfer* self) {
    const std::string piece = ReadAt(self->request.file, self->sent, size);
    self->sent += piece.copy(buffer, size);
    return piece.size();
  }
  static size_t Write(const char* bytes, size_t /*one*/, size_t size, Transfer* self) {
    std::string& body = self->response.body;
    body.append(bytes, std::min(size, kMostBodyBytes - body.size()));
    return size;
  }
  static int Check(Transfer* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return self->request.should_give_up && self->request.should_give_up() ? 1 : 0;
  }
};

}  // namespace

void StartHttp() { curl_global_init(CURL_GLOBAL_DEFAULT); }

absl::StatusOr<HttpResponse> Send(const HttpRequest& request) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(),
                                                                 curl_easy_cleanup);
  const auto set = [&](CURLoption option, auto value) {
    curl_easy_setopt(curl.get(), option, value);
  };
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(nullptr, curl_slist_free_all);
  for (const std::string& header : request.headers)
    headers.reset(curl_slist_append(headers.release(), header.c_str()));
  Transfer transfer{request};
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_USERAGENT, "tracerd/" TRACERD_VERSION);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  set(CURLOPT_TIMEOUT, long{request.timeout_s});
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, kStallSeconds);
  set(CURLOPT_WRITEFUNCTION, Transfer::Write);
  set(CURLOPT_WRITEDATA, &transfer);
  set(CURLOPT_XFERINFOFUNCTION, Transfer::Check);
  set(CURLOPT_XFERINFODATA, &transfer);
  set(CURLOPT_NOPROGRESS, 0L);
  if (const char* authorities = FindAuthorities(request)) set(CURLOPT_CAINFO, authorities);
  if (request.file >= 0) {
    set(CURLOPT_UPLOAD, 1L);
    set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(FileSize(request.file)));
    set(CURLOPT_READFUNCTION, Transfer::Read);
    set(CURLOPT_READDATA, &transfer);
  } else {
    set(CURLOPT_POSTFIELDS, request.body.c_str());
  }
  if (!request.region.empty()) {
    set(CURLOPT_AWS_SIGV4, ("aws:amz:" + request.region + ":s3").c_str());
    set(CURLOPT_USERNAME, request.key_id.c_str());
    set(CURLOPT_PASSWORD, request.secret.c_str());
  }
  const CURLcode code = curl_easy_perform(curl.get());
  if (code != CURLE_OK) return absl::UnavailableError(curl_easy_strerror(code));
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &transfer.response.status);
  return transfer.response;
}

}  // namespace tracerd::ship
