#include "hub/client.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "hub/names.h"

namespace millrace {
namespace {

constexpr int kAttempts = 6;
constexpr int kAttemptsWithoutAnswer = 3;  // A machine that has no network should hear so soon.
constexpr int kImpatientSeconds = 5;
constexpr long kLongestWaitSeconds = 300;
constexpr size_t kLargestJsonBytes = size_t{64} << 20;
constexpr int kMostListingPages = 100;

bool may_pass(const HttpResponse& response) {
  return response.status == 0 || response.is_success() || response.status == 408 || response.status == 429 ||
         response.status >= 500;
}

// What the server asks for, in Retry-After or in the hub's `RateLimit: "api";r=0;t=55`; else a doubling wait.
long seconds_to_wait(const HttpResponse& response, int failures) {
  std::string asked = response.header("retry-after");
  const std::string limit = response.header("ratelimit");
  if (const size_t at = limit.find(";t="); asked.empty() && response.status == 429 && at != std::string::npos) {
    asked = limit.substr(at + 3);
  }
  char* end = nullptr;
  const long seconds = std::strtol(asked.c_str(), &end, 10);
  return end != asked.c_str() ? std::clamp(seconds, 0L, kLongestWaitSeconds) : (1L << failures) / 2;
}

std::string trouble_of(const HttpResponse& response) {
  if (!response.transport_error.empty()) return response.transport_error;
  if (response.is_success()) return "the answer ended early";
  const std::string message = response.header("x-error-message");
  return "HTTP " + std::to_string(response.status) + (message.empty() ? "" : ": " + message);
}

// From `Link: <address>; rel="next"`.
std::string next_page(const HttpResponse& response) {
  const std::string link = response.header("link");
  const size_t end = link.find(">; rel=\"next\"");
  const size_t start = link.rfind('<', end);
  return end == std::string::npos || start == std::string::npos ? "" : link.substr(start + 1, end - start - 1);
}

std::string text_member(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

// Where the body of `response` starts in the file: `Content-Range: bytes 100-999/1000`.
uint64_t first_byte_of(const HttpResponse& response) {
  const std::string range = response.header("content-range");
  return response.status == 206 ? std::strtoull(range.c_str() + (range.find(' ') + 1), nullptr, 10) : 0;
}

}  // namespace

HubClient::HubClient(HubSettings settings, std::string repo, std::string revision)
    : settings_(std::move(settings)), repo_(std::move(repo)), revision_(std::move(revision)) {}

std::string HubClient::find_commit(bool patient) const {
  HttpRequest request = request_for(settings_.endpoint + "/api/models/" + repo_ + "/revision/" + url_escape(revision_));
  if (!patient) request.patience_seconds = std::min(request.patience_seconds, kImpatientSeconds);
  HttpResponse response;
  std::string commit;
  try {
    commit = text_member(get_json(request, "revision " + revision_, patient ? kAttempts : 1, response), "sha");
  } catch (const Error&) {
    if (response.status != 0 && patient) commit = head(revision_, "config.json").header("x-repo-commit");
    if (commit.empty()) throw;
  }
  const bool substituted = is_hash(revision_, kSha1Digits) && commit != revision_;
  if (!is_hash(commit, kSha1Digits) || substituted) fail("{} names no valid commit for {}", settings_.endpoint, repo_);
  return commit;
}

std::map<std::string, RemoteFile> HubClient::list_files(const std::string& commit) const {
  try {
    return list_files_at(commit);
  } catch (const Error&) {
    if (commit == revision_) throw;
  }
  std::map<std::string, RemoteFile> files = list_files_at(revision_);
  if (find_commit(/*patient=*/true) != commit) fail("{} of {} has just moved. Try again", revision_, repo_);
  return files;
}

std::optional<RemoteFile> HubClient::find_file(const std::string& commit, const std::string& path) const {
  HttpResponse response = head(commit, path);
  if (response.status == 404 && response.header("x-error-code") != "EntryNotFound") response = head(revision_, path);
  if (response.status == 404) return std::nullopt;
  if (response.status == 0 || response.status >= 400) explain(response, path);
  if (response.header("x-repo-commit") != commit) fail("{} of {} has just moved. Try again", revision_, repo_);
  const auto linked_or = [&](const char* linked, const char* plain) {
    return response.header(response.header(linked).empty() ? plain : linked);
  };
  std::string hash = linked_or("x-linked-etag", "etag");
  std::erase_if(hash, [](char letter) { return letter == '"' || letter == 'W' || letter == '/'; });
  return RemoteFile{path, std::strtoull(linked_or("x-linked-size", "content-length").c_str(), nullptr, 10), hash};
}

HttpRequest HubClient::file_request(const std::string& revision, const std::string& path) const {
  return request_for(settings_.endpoint + "/" + repo_ + "/resolve/" + url_escape(revision) + "/" +
                     url_escape(path, "/"));
}

HttpResponse HubClient::head(const std::string& revision, const std::string& path) const {
  HttpRequest request = file_request(revision, path);
  request.is_head = true;
  return http_get(request, [](const HttpResponse&, std::string_view) {});
}

std::map<std::string, RemoteFile> HubClient::list_files_at(const std::string& revision) const {
  std::map<std::string, RemoteFile> files;
  std::string url =
      settings_.endpoint + "/api/models/" + repo_ + "/tree/" + url_escape(revision) + "?recursive=true&expand=false";
  for (int page = 0; !url.empty(); ++page) {
    if (page == kMostListingPages) fail("the list of the files of {} does not end", repo_);
    HttpResponse response;
    for (const Json& entry : get_json(request_for(url), "list of files", kAttempts, response)) {
      const std::string path = text_member(entry, "path");
      if (text_member(entry, "type") != "file" || !is_contained_path(path)) continue;
      const auto size = entry.find("size");
      if (size == entry.end() || !size->is_number_unsigned()) fail("the hub gives no size for {} of {}", path, repo_);
      const auto large = entry.find("lfs");
      const bool is_large = large != entry.end() && large->is_object();
      files[path] = {path, size->get<uint64_t>(), text_member(is_large ? *large : entry, "oid")};
    }
    url = next_page(response);
  }
  return files;
}

void HubClient::download(const std::string& commit, const RemoteFile& file, uint64_t offset,
                         const FileSink& sink) const {
  HttpRequest request = file_request(commit, file.path);
  uint64_t furthest = offset;
  int failures = 0;
  while (offset < file.size) {
    request.offset = offset;
    bool started = false;
    const HttpResponse response = http_get(request, [&](const HttpResponse& head, std::string_view bytes) {
      if (!std::exchange(started, true)) {
        offset = first_byte_of(head);
        if (offset != 0 && offset != request.offset)
          fail("{} of {} came from another byte than was asked for", file.path, repo_);
      }
      if (bytes.size() > file.size - offset)
        fail("{} of {} is longer than the {} bytes that the hub lists", file.path, repo_, file.size);
      sink(offset, bytes);
      offset += bytes.size();
    });
    // A connection that keeps breaking but keeps getting further is worth keeping on with.
    failures = offset > furthest ? 0 : failures + 1;
    furthest = std::max(furthest, offset);
    // The file's hash shows whether it is still that of the commit.
    const std::string by_name = file_request(revision_, file.path).url;
    if (response.status == 404 && std::exchange(request.url, by_name) != by_name) continue;
    if (offset < file.size) wait_or_fail(response, file.path, failures, kAttempts);
  }
}

HttpRequest HubClient::request_for(std::string url) const {
  return {.url = std::move(url),
          .token = settings_.token,
          .token_url = settings_.endpoint,
          .patience_seconds = settings_.patience_seconds};
}

Json HubClient::get_json(const HttpRequest& request, const std::string& what, int attempts,
                         HttpResponse& response) const {
  for (int failures = 1;; ++failures) {
    std::string body;
    response = http_get(request, [&](const HttpResponse& /*head*/, std::string_view bytes) {
      body += bytes;
      if (body.size() > kLargestJsonBytes) fail("the answer from {} is implausibly long", request.url);
    });
    if (response.is_success() && response.transport_error.empty())
      return parse_json(body, "the answer from " + request.url);
    wait_or_fail(response, what, failures,
                 response.status == 0 ? std::min(attempts, kAttemptsWithoutAnswer) : attempts);
  }
}

void HubClient::wait_or_fail(const HttpResponse& response, const std::string& what, int failures, int attempts) const {
  if (!may_pass(response) || failures >= attempts) explain(response, what);
  const long seconds = seconds_to_wait(response, failures);
  log_warning("getting {} of {}: {}. Trying again in {} s", what, repo_, trouble_of(response), seconds);
  std::this_thread::sleep_for(std::chrono::seconds(seconds));
}

void HubClient::explain(const HttpResponse& response, const std::string& what) const {
  const std::string code = response.header("x-error-code");
  const std::string page = settings_.endpoint + "/" + repo_;
  const bool has_token = !settings_.token.empty();
  if (code == "GatedRepo") {
    fail("{} is gated. Accept its licence at {}, and {}", repo_, page,
         has_token ? "check that your token belongs to that account and may read gated models"
                   : "set HF_TOKEN to an access token of that account");
  }
  if (code == "RevisionNotFound" || code == "EntryNotFound")
    fail("{} has no {}. See {} for what it has", repo_, what, page);
  // The hub answers alike for what is private and for what does not exist.
  if (response.status == 401 || response.status == 403 || response.status == 404) {
    fail(
        "{} is not a local path, and {} does not give its {} ({}). Check the name. If the model is private or gated, "
        "{}",
        repo_, settings_.endpoint, what, trouble_of(response),
        has_token ? "check that your token is valid and may read it" : "set HF_TOKEN");
  }
  fail("cannot get {} of {} from {}: {}. {}; what was downloaded is kept", what, repo_, settings_.endpoint,
       trouble_of(response),
       response.status == 429 ? "Try again later, or set HF_TOKEN for a higher limit"
                              : "Check the network and try again");
}

}  // namespace millrace
