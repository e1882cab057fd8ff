#include "net/http.h"

#include <curl/curl.h>

#include <array>
#include <cctype>
#include <cstdlib>
#include <exception>
#include <memory>

#include "base/error.h"
#include "net/libcurl.h"

namespace millrace {
namespace {

constexpr int kMaxRedirects = 10;

struct Curl {
  static const Curl& instance() {
    static const Curl curl;
    return curl;
  }

  decltype(&curl_easy_init) create = find_in_libcurl<decltype(curl_easy_init)>("curl_easy_init");
  decltype(&curl_easy_cleanup) destroy = find_in_libcurl<decltype(curl_easy_cleanup)>("curl_easy_cleanup");
  decltype(&curl_easy_setopt) set = find_in_libcurl<decltype(curl_easy_setopt)>("curl_easy_setopt");
  decltype(&curl_easy_getinfo) get = find_in_libcurl<decltype(curl_easy_getinfo)>("curl_easy_getinfo");
  decltype(&curl_easy_perform) perform = find_in_libcurl<decltype(curl_easy_perform)>("curl_easy_perform");
  decltype(&curl_easy_strerror) describe = find_in_libcurl<decltype(curl_easy_strerror)>("curl_easy_strerror");
};

// With its slash, so that one origin is never a prefix of another.
std::string origin_of(const std::string& url) {
  const size_t scheme_end = url.find("://");
  return url.substr(0, url.find_first_of("/?#", scheme_end == std::string::npos ? 0 : scheme_end + 3)) + "/";
}

// One request and its answer, without following a redirect.
class Transfer {
 public:
  Transfer(const HttpRequest& request, const HttpSink& sink) : request_(request), sink_(sink) {
    if (!handle_) fail("libcurl could not start a transfer");
  }

  HttpResponse run(const std::string& url) {
    std::array<char, CURL_ERROR_SIZE> detail{};
    configure(url);
    set(CURLOPT_ERRORBUFFER, detail.data());
    const CURLcode code = curl_.perform(handle_.get());
    set(CURLOPT_ERRORBUFFER, static_cast<char*>(nullptr));
    if (thrown_) std::rethrow_exception(thrown_);
    if (code != CURLE_OK) response_.transport_error = detail[0] != '\0' ? detail.data() : curl_.describe(code);
    return response_;
  }

  std::string redirect() const {
    char* url = nullptr;
    curl_.get(handle_.get(), CURLINFO_REDIRECT_URL, &url);
    return url != nullptr ? url : "";
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    curl_.set(handle_.get(), option, value);
  }

  void configure(const std::string& url) {
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_USERAGENT, "millrace");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_BUFFERSIZE, 1L << 19);
    set(CURLOPT_CONNECTTIMEOUT, long{request_.patience_seconds});
    set(CURLOPT_LOW_SPEED_TIME, long{request_.patience_seconds});
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_HEADERFUNCTION, &Transfer::on_header);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &Transfer::on_body);
    set(CURLOPT_WRITEDATA, this);
    if (request_.is_head) set(CURLOPT_NOBODY, 1L);
    if (request_.offset > 0) set(CURLOPT_RANGE, (std::to_string(request_.offset) + "-").c_str());
    if (!request_.token.empty() && origin_of(url) == origin_of(request_.token_url)) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request_.token.c_str());
    }
    // The curl program and Python's clients read these; the library does not. The last one that is set wins.
    for (const char* name : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
      const char* bundle = std::getenv(name);
      if (bundle != nullptr && *bundle != '\0') set(CURLOPT_CAINFO, bundle);
    }
  }

  static size_t on_header(char* data, size_t /*one*/, size_t size, void* self) {
    HttpResponse& response = static_cast<Transfer*>(self)->response_;
    std::string line(data, size);
    std::erase_if(line, [](unsigned char letter) { return std::iscntrl(letter) != 0; });
    if (line.starts_with("HTTP/")) {  // A proxy's answer may have come before.
      response = {};
      response.status = static_cast<int>(std::strtol(line.c_str() + (line.find(' ') + 1), nullptr, 10));
    } else if (const size_t colon = line.find(':'); colon != std::string::npos) {
      std::string name = line.substr(0, colon);
      for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
      const size_t start = line.find_first_not_of(' ', colon + 1);
      response.headers[name] = start == std::string::npos ? "" : line.substr(start);
    }
    return size;
  }

  // An exception must not unwind through libcurl.
  static size_t on_body(char* data, size_t /*one*/, size_t size, void* self) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    try {
      if (transfer.response_.is_success()) transfer.sink_(transfer.response_, {data, size});
      return size;
    } catch (...) {
      transfer.thrown_ = std::current_exception();
      return 0;
    }
  }

  const Curl& curl_ = Curl::instance();
  const HttpRequest& request_;
  const HttpSink& sink_;
  HttpResponse response_;
  std::exception_ptr thrown_;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{curl_.create(), curl_.destroy};
};

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

HttpResponse http_get(const HttpRequest& request, const HttpSink& sink) {
  std::string url = request.url;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    if (!url.starts_with("https://") && !(url.starts_with("http://") && request.token_url.starts_with("http://"))) {
      fail("refusing to go on from {} to {}, which is not an HTTPS address", origin_of(request.token_url),
           origin_of(url));
    }
    Transfer transfer(request, sink);
    HttpResponse response = transfer.run(url);
    url = transfer.redirect();
    if (url.empty() || (request.is_head && origin_of(url) != origin_of(request.url))) return response;
  }
  fail("{} redirects more than {} times", request.url, kMaxRedirects);
}

std::string url_escape(std::string_view text, std::string_view keep) {
  constexpr std::string_view kUnreserved = "-._~";
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  std::string escaped;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (std::isalnum(byte) != 0 || kUnreserved.find(letter) != std::string_view::npos ||
        keep.find(letter) != std::string_view::npos) {
      escaped += letter;
    } else {
      escaped += {'%', kDigits[byte >> 4], kDigits[byte & 15]};
    }
  }
  return escaped;
}

}  // namespace millrace
