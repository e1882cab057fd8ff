#include "serve/files.h"

#include <fcntl.h>

#include <ctime>
#include <utility>

#include "base/utf8.h"

namespace millrace {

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
  records_.remove(id);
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
  records_.save(file);
  return file;
}

Upload::Upload(FileStore& store, std::string_view content_type)
    : store_(store), form_(content_type, [this](const MultipartReader::Part& part, std::string_view bytes, bool first) {
        take(part, bytes, first);
      }) {}

Upload::~Upload() {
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
  return file;
}

}  // namespace millrace
