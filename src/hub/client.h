// The hub's API for one repository, with retries, and with errors that say what to do.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/json_fwd.h"
#include "hub/settings.h"
#include "net/http.h"

namespace millrace {

struct RemoteFile {
  std::string path;
  uint64_t size = 0;
  std::string hash;  // SHA-256 of a large file; Git's SHA-1 of any other.
};

// Takes bytes that belong at `offset` in a file.
using FileSink = std::function<void(uint64_t offset, std::string_view bytes)>;

class HubClient {
 public:
  // Some mirrors know a commit only as `revision`, the branch or tag that leads to it. That is tried second.
  HubClient(HubSettings settings, std::string repo, std::string revision);

  // A caller that has something to fall back on is not `patient`: it waits briefly and tries once.
  std::string find_commit(bool patient) const;

  std::map<std::string, RemoteFile> list_files(const std::string& commit) const;

  // For a hub that gives no list: asks as transformers does. Nothing if there is no such file.
  std::optional<RemoteFile> find_file(const std::string& commit, const std::string& path) const;

  // Sends the bytes from `offset` on, in order, across broken connections. If the server can only start from the
  // beginning, so does `sink`.
  void download(const std::string& commit, const RemoteFile& file, uint64_t offset, const FileSink& sink) const;

 private:
  std::map<std::string, RemoteFile> list_files_at(const std::string& revision) const;
  HttpRequest file_request(const std::string& revision, const std::string& path) const;
  HttpResponse head(const std::string& revision, const std::string& path) const;
  HttpRequest request_for(std::string url) const;
  Json get_json(const HttpRequest& request, const std::string& what, int attempts, HttpResponse& response) const;
  void wait_or_fail(const HttpResponse& response, const std::string& what, int failures, int attempts) const;
  [[noreturn]] void explain(const HttpResponse& response, const std::string& what) const;

  HubSettings settings_;
  std::string repo_;
  std::string revision_;
};

}  // namespace millrace
