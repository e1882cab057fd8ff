#include "table/readers/xml.h"

#include <expat.h>

#include <new>
#include <utility>

#include "base/error.h"

namespace millrace {
namespace {

std::string_view local_name(std::string_view name) { return name.substr(name.find(':') + 1); }

}  // namespace

std::string_view XmlAttributes::operator[](std::string_view name) const {
  for (const char** pair = pairs; *pair != nullptr; pair += 2) {
    if (local_name(pair[0]) == name) return pair[1];
  }
  return {};
}

XmlReader::XmlReader(std::string what, Handlers handlers)
    : what_(std::move(what)), handlers_(std::move(handlers)), parser_(XML_ParserCreate(nullptr), XML_ParserFree) {
  if (!parser_) throw std::bad_alloc();
  XML_SetUserData(parser_.get(), this);
  XML_SetStartElementHandler(parser_.get(), [](void* context, const char* name, const char** pairs) {
    guard(context, [&](XmlReader& self) { self.handlers_.open(local_name(name), {pairs}); });
  });
  XML_SetEndElementHandler(parser_.get(), [](void* context, const char* name) {
    guard(context, [&](XmlReader& self) { self.handlers_.close(local_name(name)); });
  });
  XML_SetCharacterDataHandler(parser_.get(), [](void* context, const char* text, int size) {
    guard(context, [&](XmlReader& self) { self.handlers_.text({text, static_cast<size_t>(size)}); });
  });
  // Its entities could expand without bound.
  XML_SetStartDoctypeDeclHandler(parser_.get(), [](void* context, const char*, const char*, const char*, int) {
    guard(context, [](XmlReader& self) { fail("{} is damaged: its XML declares a document type", self.what_); });
  });
}

void XmlReader::guard(void* context, const std::function<void(XmlReader&)>& handle) {
  auto& self = *static_cast<XmlReader*>(context);
  if (self.failure_) return;
  try {
    handle(self);
  } catch (...) {
    self.failure_ = std::current_exception();
    XML_StopParser(self.parser_.get(), XML_FALSE);
  }
}

void XmlReader::feed(std::string_view bytes, bool is_last) {
  if (XML_Parse(parser_.get(), bytes.data(), static_cast<int>(bytes.size()), is_last ? 1 : 0) == XML_STATUS_OK) return;
  if (failure_) std::rethrow_exception(failure_);
  fail("{} is damaged: {}", what_, XML_ErrorString(XML_GetErrorCode(parser_.get())));
}

}  // namespace millrace
