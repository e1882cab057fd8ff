// XML as a stream of events, through Expat. Names come without their namespace's prefix.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct XML_ParserStruct;

namespace millrace {

struct XmlAttributes {
  const char** pairs;

  std::string_view operator[](std::string_view name) const;  // Empty if it is absent.
};

class XmlReader {
 public:
  struct Handlers {
    std::function<void(std::string_view name, XmlAttributes attributes)> open;
    std::function<void(std::string_view name)> close = [](std::string_view) {};
    std::function<void(std::string_view text)> text = [](std::string_view) {};
  };

  XmlReader(std::string what, Handlers handlers);  // `what` names the document in messages.
  XmlReader(XmlReader&&) = delete;

  // Throws what a handler throws, and Error for XML that is malformed or declares a document type.
  void feed(std::string_view bytes, bool is_last = false);

 private:
  static void guard(void* context, const std::function<void(XmlReader&)>& handle);

  std::string what_;
  Handlers handlers_;
  std::exception_ptr failure_;
  std::unique_ptr<XML_ParserStruct, void (*)(XML_ParserStruct*)> parser_;
};

}  // namespace millrace
