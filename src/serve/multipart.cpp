#include "serve/multipart.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/error.h"

namespace millrace {
namespace {

constexpr size_t kMaxPartHeadBytes = 8 << 10;

bool begins_in_any_case(std::string_view text, std::string_view start) {
  return std::ranges::equal(text.substr(0, start.size()), start,
                            [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); });
}

// The parameter `name` of a header such as: form-data; name="file"; filename="a;b.jsonl"
std::string header_parameter(std::string_view header, const std::string& name) {
  std::string parameter;
  bool quoted = false;
  for (size_t i = 0; i <= header.size(); ++i) {
    if (i == header.size() || (header[i] == ';' && !quoted)) {
      if (begins_in_any_case(parameter, name + "=")) return parameter.substr(name.size() + 1);
      parameter.clear();
    } else if (header[i] == '"') {
      quoted = !quoted;
    } else if (quoted && (header.substr(i, 2) == "\\\"" || header.substr(i, 2) == "\\\\")) {
      parameter += header[++i];
    } else if (quoted || header[i] != ' ') {
      parameter += header[i];
    }
  }
  return {};
}

}  // namespace

MultipartReader::MultipartReader(std::string_view content_type, Sink sink) : sink_(std::move(sink)) {
  const std::string boundary = header_parameter(content_type, "boundary");
  if (!begins_in_any_case(content_type, "multipart/form-data") || boundary.empty() || boundary.size() > 256) {
    fail_request("", "expected the Content-Type multipart/form-data, with a boundary");
  }
  delimiter_ = "\r\n--" + boundary;
}

void MultipartReader::feed(std::string_view bytes) {
  if (phase_ == Phase::closed) return;
  unread_ += bytes;
  while (phase_ != Phase::closed && (phase_ == Phase::after_delimiter ? read_part_head() : read_content())) continue;
}

void MultipartReader::finish() const {
  if (phase_ != Phase::closed) fail_request("", "the multipart body ends before its closing boundary");
}

bool MultipartReader::read_content() {
  const size_t found = unread_.find(delimiter_);
  // Without a delimiter, the end may still be the start of one.
  const size_t content =
      found != std::string::npos ? found : unread_.size() - std::min(unread_.size(), delimiter_.size());
  if (phase_ == Phase::content && content > 0) sink_(part_, std::string_view(unread_).substr(0, content), false);
  unread_.erase(0, found != std::string::npos ? found + delimiter_.size() : content);
  if (found != std::string::npos) phase_ = Phase::after_delimiter;
  return found != std::string::npos;
}

bool MultipartReader::read_part_head() {
  if (unread_.starts_with("--")) {
    phase_ = Phase::closed;
    return false;
  }
  const size_t end = unread_.find("\r\n\r\n");
  if (std::min(end, unread_.size()) > kMaxPartHeadBytes) fail_request("", "a part's headers are too long");
  if (end == std::string::npos) return false;

  part_ = {};
  for (size_t start = 0; start < end;) {
    const std::string_view line = std::string_view(unread_).substr(start, unread_.find("\r\n", start) - start);
    if (begins_in_any_case(line, "content-disposition:")) {
      part_ = {header_parameter(line, "name"), header_parameter(line, "filename")};
    }
    start += line.size() + 2;
  }
  if (part_.name.empty()) fail_request("", "a part of the form has no name");
  unread_.erase(0, end + 4);
  phase_ = Phase::content;
  sink_(part_, {}, true);
  return true;
}

}  // namespace millrace
