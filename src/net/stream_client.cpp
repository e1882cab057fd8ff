#include "net/stream_client.h"

#include <curl/curl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "net/libcurl.h"

namespace millrace {

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is the name that is declared.
#define MILLRACE_CURL(name) decltype(&curl_##name) name = find_in_libcurl<decltype(curl_##name)>("curl_" #name)
struct MultiCurl {
  MILLRACE_CURL(easy_init);
  MILLRACE_CURL(easy_cleanup);
  MILLRACE_CURL(easy_setopt);
  MILLRACE_CURL(easy_getinfo);
  MILLRACE_CURL(easy_strerror);
  MILLRACE_CURL(multi_init);
  MILLRACE_CURL(multi_cleanup);
  MILLRACE_CURL(multi_setopt);
  MILLRACE_CURL(multi_add_handle);
  MILLRACE_CURL(multi_remove_handle);
  MILLRACE_CURL(multi_socket_action);
  MILLRACE_CURL(multi_info_read);
  MILLRACE_CURL(slist_append);
  MILLRACE_CURL(slist_free_all);
};
#undef MILLRACE_CURL

namespace {

// Told what is ready, libcurl need not poll the socket again.
int curl_events(uint32_t ready) {
  return ((ready & (EPOLLIN | EPOLLHUP | EPOLLERR)) != 0 ? CURL_CSELECT_IN : 0) |
         ((ready & EPOLLOUT) != 0 ? CURL_CSELECT_OUT : 0);
}

}  // namespace

// libcurl's sockets are watched with epoll: its own loop visits every transfer on each wake, which at hundreds of
// streams would add to the latencies that are being measured.
struct StreamClient::State {
  using Clock = std::chrono::steady_clock;

  struct Transfer {
    State* client;
    CURL* handle;
    Exchange exchange;
    Clock::time_point last_heard = Clock::now();
  };

  int status_of(CURL* handle) const {
    long status = 0;
    curl.easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
    return static_cast<int>(status);
  }

  static size_t on_bytes(char* bytes, size_t /*one*/, size_t size, void* context) {
    Transfer& transfer = *static_cast<Transfer*>(context);
    transfer.last_heard = Clock::now();
    transfer.exchange.on_bytes(transfer.client->status_of(transfer.handle), {bytes, size});
    return size;
  }

  static int on_socket(CURL* /*handle*/, curl_socket_t socket, int what, void* context, void* /*own*/) {
    const int poller = static_cast<State*>(context)->poller;
    epoll_event event{
        .events = ((what & CURL_POLL_IN) != 0 ? EPOLLIN : 0U) | ((what & CURL_POLL_OUT) != 0 ? EPOLLOUT : 0U),
        .data = {.fd = socket}};
    if (what == CURL_POLL_REMOVE) {
      epoll_ctl(poller, EPOLL_CTL_DEL, socket, nullptr);
    } else if (epoll_ctl(poller, EPOLL_CTL_MOD, socket, &event) != 0) {
      epoll_ctl(poller, EPOLL_CTL_ADD, socket, &event);
    }
    return 0;
  }

  static int on_timer(CURLM* /*multi*/, long milliseconds, void* context) {
    static_cast<State*>(context)->timer =
        milliseconds < 0 ? Clock::time_point::max() : Clock::now() + std::chrono::milliseconds(milliseconds);
    return 0;
  }

  void add(Exchange exchange) {
    CURL* handle = curl.easy_init();
    MILLRACE_CHECK(handle != nullptr);
    Transfer& transfer = transfers.emplace(handle, Transfer{this, handle, std::move(exchange)}).first->second;
    curl.easy_setopt(handle, CURLOPT_URL, transfer.exchange.url.c_str());
    curl.easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
    curl.easy_setopt(handle, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});  // A connection for each user.
    curl.easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, &State::on_bytes);
    curl.easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
    if (!transfer.exchange.body.empty()) curl.easy_setopt(handle, CURLOPT_POSTFIELDS, transfer.exchange.body.c_str());
    curl.multi_add_handle(multi, handle);
  }

  void end(CURL* handle, const std::string& error) {
    const int status = status_of(handle);
    curl.multi_remove_handle(multi, handle);
    curl.easy_cleanup(handle);
    transfers.extract(handle).mapped().exchange.on_end(status, error);
  }

  void end_those_silent_since(Clock::time_point time, const std::string& error) {
    std::vector<CURL*> silent;
    for (const auto& [handle, transfer] : transfers) {
      if (transfer.last_heard <= time) silent.push_back(handle);
    }
    for (CURL* handle : silent) end(handle, error);
  }

  void act(curl_socket_t socket, int events) {
    int count = 0;
    curl.multi_socket_action(multi, socket, events, &count);
    while (const CURLMsg* message = curl.multi_info_read(multi, &count)) {
      const CURLcode result = message->data.result;
      end(message->easy_handle, result == CURLE_OK ? "" : curl.easy_strerror(result));
    }
  }

  // Returns false once the client is to stop.
  bool take_orders() {
    eventfd_t ignored = 0;
    eventfd_read(bell, &ignored);
    std::unique_lock lock(mutex);
    std::vector<Exchange> exchanges = std::exchange(waiting, {});
    const bool cancel = std::exchange(cancelling, false);
    const bool stop = stopping;
    lock.unlock();
    for (Exchange& exchange : exchanges) add(std::move(exchange));
    if (cancel || stop) end_those_silent_since(Clock::time_point::max(), "cancelled");
    return !stop;
  }

  void loop() {
    std::array<epoll_event, 256> events{};
    for (Clock::time_point next_check = Clock::now();;) {
      const auto pause = std::chrono::ceil<std::chrono::milliseconds>(std::min(timer, next_check) - Clock::now());
      const int count = epoll_wait(poller, events.data(), events.size(), std::max<int>(pause.count(), 0));
      for (int i = 0; i < count; ++i) {
        const int descriptor = events[i].data.fd;
        if (descriptor != bell) act(descriptor, curl_events(events[i].events));
        if (descriptor == bell && !take_orders()) return;
      }
      const Clock::time_point now = Clock::now();
      if (now >= timer) {
        timer = Clock::time_point::max();
        act(CURL_SOCKET_TIMEOUT, 0);
      }
      if (now >= next_check) {
        next_check = now + std::chrono::seconds(1);
        end_those_silent_since(now - patience, "the server was silent for longer than --timeout");
      }
    }
  }

  template <typename Change>
  void order(Change change) {
    const std::lock_guard lock(mutex);
    change();
    eventfd_write(bell, 1);
  }

  const MultiCurl curl;
  CURLM* multi = curl.multi_init();
  curl_slist* headers = nullptr;
  const int poller = epoll_create1(EPOLL_CLOEXEC);
  const int bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  Clock::duration patience{};
  Clock::time_point timer = Clock::time_point::max();
  std::unordered_map<CURL*, Transfer> transfers;
  std::thread thread;

  std::mutex mutex;  // Guards the rest.
  std::vector<Exchange> waiting;
  bool cancelling = false;
  bool stopping = false;
};

StreamClient::StreamClient(const std::string& api_key, double patience_seconds) : state_(std::make_unique<State>()) {
  State& state = *state_;
  if (state.multi == nullptr || state.poller < 0 || state.bell < 0)
    fail("cannot start a client: {}", system_error_text());
  state.patience = std::chrono::duration_cast<State::Clock::duration>(std::chrono::duration<double>(patience_seconds));
  // The empty Expect saves large prompts a round trip.
  for (const char* header : {"Content-Type: application/json", "User-Agent: millrace", "Expect:"}) {
    state.headers = state.curl.slist_append(state.headers, header);
  }
  if (!api_key.empty()) state.curl.slist_append(state.headers, ("Authorization: Bearer " + api_key).c_str());
  state.curl.multi_setopt(state.multi, CURLMOPT_SOCKETFUNCTION, &State::on_socket);
  state.curl.multi_setopt(state.multi, CURLMOPT_SOCKETDATA, &state);
  state.curl.multi_setopt(state.multi, CURLMOPT_TIMERFUNCTION, &State::on_timer);
  state.curl.multi_setopt(state.multi, CURLMOPT_TIMERDATA, &state);
  // By default idle connections are closed as the transfers get fewer, only to be opened again for the next wave.
  state.curl.multi_setopt(state.multi, CURLMOPT_MAXCONNECTS, 65536L);
  epoll_event ring{.events = EPOLLIN, .data = {.fd = state.bell}};
  epoll_ctl(state.poller, EPOLL_CTL_ADD, state.bell, &ring);
  state.thread = std::thread(&State::loop, &state);
}

StreamClient::~StreamClient() {
  state_->order([this] { state_->stopping = true; });
  state_->thread.join();
  state_->curl.multi_cleanup(state_->multi);
  state_->curl.slist_free_all(state_->headers);
  close(state_->bell);
  close(state_->poller);
}

void StreamClient::start(Exchange exchange) {
  state_->order([&] { state_->waiting.push_back(std::move(exchange)); });
}

void StreamClient::cancel_all() {
  state_->order([this] { state_->cancelling = true; });
}

}  // namespace millrace
