// Reads a multipart/form-data body as it arrives, so that an upload never has to fit in memory.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace millrace {

class MultipartReader {
 public:
  struct Part {
    std::string name;
    std::string filename;  // As the client gave it: a label, never a path to use.
  };

  // Gets each part's bytes in order, starting with an empty piece.
  using Sink = std::function<void(const Part& part, std::string_view bytes, bool first)>;

  // Each member throws Error (invalid_request) for what is not such a body.
  MultipartReader(std::string_view content_type, Sink sink);
  void feed(std::string_view bytes);
  void finish() const;

 private:
  enum class Phase { preamble, after_delimiter, content, closed };

  bool read_content();
  bool read_part_head();

  Sink sink_;
  std::string delimiter_;
  std::string unread_ = "\r\n";  // The first delimiter has no line before it.
  Phase phase_ = Phase::preamble;
  Part part_;
};

}  // namespace millrace
