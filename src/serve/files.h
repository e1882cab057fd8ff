// /v1/files: uploads and batches' results, each kept as ID.jsonl beside its record. Safe on any thread.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "io/file.h"
#include "serve/multipart.h"
#include "serve/records.h"

namespace millrace {

inline constexpr std::string_view kFileIdPrefix = "file-";

class FileStore {
 public:
  // Uploads are refused once all files together would pass `quota` bytes. A batch's results never are.
  explicit FileStore(const std::filesystem::path& folder, uint64_t quota = UINT64_MAX);

  Json get(const std::string& id);
  Json list(Query query);
  Json remove(const std::string& id);
  std::filesystem::path content_of(const std::string& id);

  // Where the bytes of a file that is about to be added go. `id` has random_id's form and is no client's.
  std::filesystem::path path_for(const std::string& id) const { return records_.folder() / (id + ".jsonl"); }
  Json add(const std::string& id, const std::string& filename, const std::string& purpose);

 private:
  friend class Upload;

  std::mutex mutex_;
  Records records_;
  const uint64_t quota_;
  std::atomic<uint64_t> used_bytes_ = 0;  // With those of the uploads under way.
};

// A form with a `file` and its `purpose`, written to the disk as it arrives. Unless it is finished, it leaves nothing.
class Upload {
 public:
  Upload(FileStore& store, std::string_view content_type);
  Upload(const Upload&) = delete;
  ~Upload();

  void feed(std::string_view bytes) { form_.feed(bytes); }
  Json finish();

 private:
  void take(const MultipartReader::Part& part, std::string_view bytes, bool first);

  FileStore& store_;
  const std::string id_ = random_id(kFileIdPrefix);
  MultipartReader form_;
  std::optional<File> file_;
  uint64_t bytes_ = 0;
  std::string filename_;
  std::string purpose_;
};

}  // namespace millrace
