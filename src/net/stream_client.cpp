#include "net/stream_client.h"

#include <curl/curl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <mutex>
#include <set>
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

  struct Order {
    uint64_t id;
    Exchange exchange;
  };

  struct Transfer {
    State* client;
    CURL* handle;
    uint64_t id;
    Exchange exchange;
    Clock::time_point last_heard = Clock::now();
  };

  static Clock::duration duration_of(double seconds) {
    return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(std::min(seconds, 1e9)));
  }

  Clock::time_point next_due() const { return delayed.empty() ? Clock::time_point::max() : delayed.begin()->first; }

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

  void add(Order order) {
    CURL* handle = curl.easy_init();
    MILLRACE_CHECK(handle != nullptr);
    Transfer& transfer =
        transfers.emplace(handle, Transfer{this, handle, order.id, std::move(order.exchange)}).first->second;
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
    curl_off_t wait = 0;
    curl.easy_getinfo(handle, CURLINFO_RETRY_AFTER, &wait);
    curl.multi_remove_handle(multi, handle);
    curl.easy_cleanup(handle);
    transfers.extract(handle).mapped().exchange.on_end(status, error,
                                                       wait > 0 ? std::optional<double>(wait) : std::nullopt);
  }

  void end_those(const std::function<bool(const Transfer&)>& is_chosen, const std::string& error) {
    std::vector<CURL*> chosen;
    for (const auto& [handle, transfer] : transfers) {
      if (is_chosen(transfer)) chosen.push_back(handle);
    }
    for (CURL* handle : chosen) end(handle, error);
  }

  void cancel_those(const std::function<bool(uint64_t id)>& is_chosen) {
    end_those([&](const Transfer& transfer) { return is_chosen(transfer.id); }, "cancelled");
    for (auto next = delayed.begin(); next != delayed.end();) {
      const auto entry = next++;
      if (is_chosen(entry->second.id)) delayed.extract(entry).mapped().exchange.on_end(0, "cancelled", std::nullopt);
    }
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
    std::vector<Order> orders = std::exchange(waiting, {});
    const std::set<uint64_t> ids = std::exchange(cancelled, {});
    const uint64_t through = stopping ? last_id : std::exchange(cancelled_through, 0);
    const bool stop = stopping;
    lock.unlock();
    for (Order& order : orders) {
      const Clock::time_point due = Clock::now() + duration_of(order.exchange.delay_seconds);
      delayed.emplace(due, std::move(order));
    }
    if (through > 0 || !ids.empty()) cancel_those([&](uint64_t id) { return id <= through || ids.contains(id); });
    lock.lock();
    return !stop || !waiting.empty();  // A callback may have started another.
  }

  void loop() {
    std::array<epoll_event, 256> events{};
    for (Clock::time_point next_check = Clock::now();;) {
      const auto pause =
          std::chrono::ceil<std::chrono::milliseconds>(std::min({timer, next_check, next_due()}) - Clock::now());
      const int count = epoll_wait(poller, events.data(), events.size(), std::max<int>(pause.count(), 0));
      for (int i = 0; i < count; ++i) {
        const int descriptor = events[i].data.fd;
        if (descriptor != bell) act(descriptor, curl_events(events[i].events));
        if (descriptor == bell && !take_orders()) return;
      }
      const Clock::time_point now = Clock::now();
      while (next_due() <= now) add(std::move(delayed.extract(delayed.begin()).mapped()));
      if (now >= timer) {
        timer = Clock::time_point::max();
        act(CURL_SOCKET_TIMEOUT, 0);
      }
      if (now >= next_check) {
        next_check = now + std::chrono::seconds(1);
        end_those([&](const Transfer& transfer) { return transfer.last_heard <= now - patience; },
                  "the server was silent for longer than --timeout");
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
  std::multimap<Clock::time_point, Order> delayed;
  std::thread thread;

  std::mutex mutex;  // Guards the rest.
  std::vector<Order> waiting;
  uint64_t last_id = 0;
  std::set<uint64_t> cancelled;
  uint64_t cancelled_through = 0;  // All ids up to this one.
  bool stopping = false;
};

StreamClient::StreamClient(const std::string& api_key, double patience_seconds) : state_(std::make_unique<State>()) {
  State& state = *state_;
  if (state.multi == nullptr || state.poller < 0 || state.bell < 0)
    fail("cannot start a client: {}", system_error_text());
  state.patience = State::duration_of(patience_seconds);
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

uint64_t StreamClient::start(Exchange exchange) {
  uint64_t id = 0;
  state_->order([&] {
    id = ++state_->last_id;
    state_->waiting.push_back({id, std::move(exchange)});
  });
  return id;
}

void StreamClient::cancel(uint64_t id) {
  state_->order([&] { state_->cancelled.insert(id); });
}

void StreamClient::cancel_all() {
  state_->order([this] { state_->cancelled_through = state_->last_id; });
}

}  // namespace millrace
