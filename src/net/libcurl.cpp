#include "net/libcurl.h"

#include <curl/curl.h>
#include <dlfcn.h>

#include "base/error.h"

namespace millrace {
namespace {

void* open_libcurl() {
  for (const char* name : {"libcurl.so.4", "libcurl-gnutls.so.4"}) {
    void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) continue;
    auto* start = reinterpret_cast<decltype(&curl_global_init)>(dlsym(library, "curl_global_init"));
    if (start == nullptr || start(CURL_GLOBAL_DEFAULT) != CURLE_OK) fail("{} could not start", name);
    return library;
  }
  fail("the network is reached through libcurl, which is not installed. On Debian and Ubuntu: apt install libcurl4");
}

}  // namespace

void* libcurl_symbol(const char* name) {
  static void* const library = open_libcurl();
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) fail("the installed libcurl lacks {}", name);
  return symbol;
}

}  // namespace millrace
