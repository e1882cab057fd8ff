#include "serve/http.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "io/file.h"
#include "openai/response.h"

namespace millrace {
namespace {

constexpr size_t kFileBlockBytes = 256 << 10;

std::string_view reason_phrase(int status) {
  constexpr std::pair<int, std::string_view> kPhrases[] = {{200, "OK"},
                                                           {400, "Bad Request"},
                                                           {401, "Unauthorized"},
                                                           {403, "Forbidden"},
                                                           {404, "Not Found"},
                                                           {405, "Method Not Allowed"},
                                                           {408, "Request Timeout"},
                                                           {409, "Conflict"},
                                                           {413, "Content Too Large"},
                                                           {415, "Unsupported Media Type"},
                                                           {429, "Too Many Requests"},
                                                           {431, "Request Header Fields Too Large"},
                                                           {503, "Service Unavailable"}};
  for (const auto& [code, phrase] : kPhrases) {
    if (code == status) return phrase;
  }
  return "Internal Server Error";
}

}  // namespace

bool is_disk_fault(const std::exception& error) {
  const auto* known = dynamic_cast<const Error*>(&error);
  return known != nullptr ? known->code() == kDiskFault
                          : dynamic_cast<const std::filesystem::filesystem_error*>(&error) != nullptr;
}

Error error_for_client(const std::exception& error) {
  if (is_disk_fault(error)) {
    const auto* system = dynamic_cast<const std::system_error*>(&error);
    const std::string cause = system != nullptr ? system->code().message() : dynamic_cast<const Error&>(error).param();
    return Error("the server cannot use its disk: " + cause, ErrorKind::failure, {}, kDiskFault);
  }
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return Error("the server ran out of memory for this request", ErrorKind::failure, {}, "out_of_memory");
  }
  const auto* known = dynamic_cast<const Error*>(&error);
  return known != nullptr ? *known : Error(error.what());
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = 0;
    const char* digits = text.data() + i + 1;
    const bool escaped =
        text[i] == '%' && i + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    decoded += escaped ? static_cast<char>(byte) : text[i];
    if (escaped) i += 2;
  }
  return decoded;
}

void RequestHead::set_target(std::string_view target) {
  path = target.substr(0, target.find('?'));
  for (size_t start = path.size() + 1; start < target.size();) {
    const std::string_view pair = target.substr(start, target.find('&', start) - start);
    const std::string_view name = pair.substr(0, pair.find('='));
    if (!name.empty())
      query[percent_decode(name)] = percent_decode(pair.substr(std::min(pair.size(), name.size() + 1)));
    start += pair.size() + 1;
  }
}

void Reply::put_head(int status, std::string_view content_type, std::string_view length_header) {
  bytes_ = fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nCache-Control: no-cache\r\n", status,
                       reason_phrase(status), content_type);
  bytes_ += "X-Content-Type-Options: nosniff\r\n";
  if (status == 401) bytes_ += "WWW-Authenticate: Bearer\r\n";
  if (status == 429) bytes_ += "Retry-After: 1\r\n";
  if (!framing_.keep_alive) bytes_ += "Connection: close\r\n";
  bytes_.append(length_header).append("\r\n");
}

void Reply::notify() {
  if (!std::exchange(woken_, true)) wake_();
}

void Reply::complete() {
  complete_ = true;
  on_abandoned_ = nullptr;
  notify();
}

void Reply::send(int status, std::string_view body, std::string_view content_type) {
  const std::lock_guard lock(mutex_);
  if (complete_ || abandoned_) return;
  if (streaming_) {
    events_.append("data: ").append(body).append("\n\ndata: [DONE]\n\n");
  } else {
    put_head(status, content_type, fmt::format("Content-Length: {}\r\n", body.size()));
    if (!framing_.head_only) bytes_ += body;
  }
  complete();
}

void Reply::send_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  if (!file) fail("cannot read {}: {}", path.filename().string(), system_error_text());
  const auto size = static_cast<uint64_t>(file.tellg());
  file.seekg(0);

  const std::lock_guard lock(mutex_);
  if (complete_ || abandoned_) return;
  put_head(200, "application/octet-stream", fmt::format("Content-Length: {}\r\n", size));
  file_ = std::move(file);
  file_left_ = framing_.head_only ? 0 : size;
  complete();
}

void Reply::stream(std::string_view events, bool last) {
  const std::lock_guard lock(mutex_);
  if (complete_ || abandoned_ || (streaming_ && events.empty() && !last)) return;
  if (!std::exchange(streaming_, true)) {
    // The second header asks nginx not to gather the events.
    put_head(200, "text/event-stream",
             framing_.chunked ? "Transfer-Encoding: chunked\r\nX-Accel-Buffering: no\r\n" : "");
  }
  events_ += events;
  last ? complete() : notify();
}

void Reply::send_error(const std::exception& error) {
  const auto* with_status = dynamic_cast<const StatusError*>(&error);
  const Error shown = error_for_client(error);
  const int status = with_status != nullptr ? with_status->status() : http_status(shown);
  if (status == 500) log_warning("a request failed: {}", error.what());
  send(status, dump_json(error_body(shown)));
}

void Reply::on_abandoned(std::function<void()> action) {
  std::unique_lock lock(mutex_);
  if (complete_) return;
  if (!abandoned_) {
    on_abandoned_ = std::move(action);
    return;
  }
  lock.unlock();
  action();
}

bool Reply::is_abandoned() const {
  const std::lock_guard lock(mutex_);
  return abandoned_;
}

Reply::Output Reply::take() {
  const std::lock_guard lock(mutex_);
  woken_ = false;
  Output output{.bytes = std::exchange(bytes_, {})};
  if (!events_.empty()) {
    output.bytes += framing_.chunked ? fmt::format("{:x}\r\n{}\r\n", events_.size(), events_) : events_;
    events_.clear();
  }
  if (complete_ && streaming_ && framing_.chunked) output.bytes += "0\r\n\r\n";
  if (file_left_ > 0) {
    std::string block(std::min<uint64_t>(file_left_, kFileBlockBytes), '\0');
    // After a read error, only a closed connection can tell the client that the body is short.
    if (!file_.read(block.data(), std::ssize(block))) return {.last = true};
    file_left_ -= block.size();
    output.bytes += block;
  }
  output.last = complete_ && file_left_ == 0;
  output.keep_alive = framing_.keep_alive;
  return output;
}

size_t Reply::backlog() const {
  const std::lock_guard lock(mutex_);
  return events_.size();
}

void Reply::abandon() {
  std::unique_lock lock(mutex_);
  abandoned_ = true;
  const std::function<void()> action = std::exchange(on_abandoned_, nullptr);
  lock.unlock();
  if (action) action();
}

}  // namespace millrace
