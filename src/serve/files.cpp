#include "serve/files.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <ctime>
#include <utility>

#include "base/progress.h"
#include "base/utf8.h"
#include "serve/http.h"

namespace millrace {

FileStore::FileStore(const std::filesystem::path& folder, uint64_t quota)
    : records_(folder, "file", kFileIdPrefix,
               [](const Json& file) {
                 return file.contains("purpose") && file.contains("bytes") && file["bytes"].is_number_unsigned();
               }),
      quota_(quota) {
  for (const Json* file : records_.oldest_first()) used_bytes_ += (*file)["bytes"].get<uint64_t>();
}

Json FileStore::get(const std::string& id) {
  const std::lock_guard lock(mutex_);
  return records_.at(id);
}

Json FileStore::list(Query query) {
  const auto purpose = query.extract("purpose");
  const std::lock_guard lock(mutex_);
  return records_.page(std::move(query), 10'000, 10'000,
                       [&purpose](const Json& file) { return !purpose || file["purpose"] == purpose.mapped(); });
}

Json FileStore::remove(const std::string& id) {
  const std::filesystem::path content = content_of(id);
  const std::lock_guard lock(mutex_);
  const auto bytes = records_.at(id)["bytes"].get<uint64_t>();
  records_.remove(id);
  used_bytes_ -= bytes;
  std::filesystem::remove(content);
  return {{"id", id}, {"object", "file"}, {"deleted", true}};
}

std::filesystem::path FileStore::content_of(const std::string& id) {
  return path_for(get(id)["id"].get<std::string>());
}

Json FileStore::add(const std::string& id, const std::string& filename, const std::string& purpose) {
  Json file = {{"id", id},
               {"object", "file"},
               {"bytes", std::filesystem::file_size(path_for(id))},
               {"created_at", std::time(nullptr)},
               {"expires_at", nullptr},
               {"filename", replace_invalid_utf8(filename)},
               {"purpose", purpose},
               {"status", "processed"}};
  const std::lock_guard lock(mutex_);
  const bool is_new = !records_.contains(id);
  records_.save(file);
  if (is_new) used_bytes_ += file["bytes"].get<uint64_t>();
  return file;
}

Upload::Upload(FileStore& store, std::string_view content_type)
    : store_(store), form_(content_type, [this](const MultipartReader::Part& part, std::string_view bytes, bool first) {
        take(part, bytes, first);
      }) {}

Upload::~Upload() {
  store_.used_bytes_ -= bytes_;
  std::error_code ignored;
  if (file_) std::filesystem::remove(store_.path_for(id_), ignored);
}

void Upload::take(const MultipartReader::Part& part, std::string_view bytes, bool first) {
  if (part.name == "purpose") {
    purpose_ += bytes;
    if (!std::string_view("batch").starts_with(purpose_)) fail_request("purpose", "'purpose' must be \"batch\"");
  } else if (part.name != "file") {
    fail_request("", "'{:.100}' is not supported: the form takes 'file' and 'purpose'", part.name);
  } else if (!first) {
    bytes_ += bytes.size();
    if (store_.used_bytes_.fetch_add(bytes.size()) + bytes.size() > store_.quota_) {
      throw StatusError(413,
                        fmt::format("the server's files would exceed {} (--max-storage); delete some first",
                                    format_bytes(store_.quota_)),
                        "storage_quota_exceeded");
    }
    file_->append(bytes);
  } else if (file_) {
    fail_request("file", "the form holds more than one 'file'");
  } else {
    filename_ = part.filename;
    file_.emplace(store_.path_for(id_), O_WRONLY | O_CREAT | O_EXCL);
  }
}

Json Upload::finish() {
  form_.finish();
  if (!file_) fail_request("file", "'file' is required");
  if (purpose_ != "batch") fail_request("purpose", "'purpose' must be \"batch\"");
  file_->sync();
  Json file = store_.add(id_, filename_, purpose_);
  file_.reset();
  store_.used_bytes_ -= std::exchange(bytes_, 0);  // `add` has counted them.
  return file;
}

}  // namespace millrace
