// The system's libcurl, loaded at first use: the user's proxies and certificates apply, and a machine without it can
// still do everything that needs no network.
#pragma once

namespace millrace {

void* libcurl_symbol(const char* name);  // Throws if the library or the symbol is missing.

// As in find_in_libcurl<decltype(curl_easy_init)>("curl_easy_init").
template <typename Function>
Function* find_in_libcurl(const char* name) {
  return reinterpret_cast<Function*>(libcurl_symbol(name));
}

}  // namespace millrace
