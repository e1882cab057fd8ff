// The hub's API for one repository, with retries, and with errors that say what to do.
#pragma once

#include <cstdint>
#include <map>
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
  HubClient(HubSettings settings, std::string repo);

  // A caller that has something to fall back on is not `patient`: it waits briefly and tries once.
  std::string find_commit(const std::string& revision, bool patient) const;

  std::map<std::string, RemoteFile> list_files(const std::string& commit) const;

  // Sends the bytes from `offset` on, in order, across broken connections. If the server can only start from the
  // beginning, so does `sink`.
  void download(const std::string& commit, const RemoteFile& file, uint64_t offset, const FileSink& sink) const;

 private:
  HttpRequest request_for(std::string url) const;
  Json get_json(const HttpRequest& request, const std::string& what, int attempts, HttpResponse& response) const;
  void wait_or_fail(const HttpResponse& response, const std::string& what, int failures, int attempts) const;
  [[noreturn]] void explain(const HttpResponse& response, const std::string& what) const;

  HubSettings settings_;
  std::string repo_;
};

}  // namespace millrace
