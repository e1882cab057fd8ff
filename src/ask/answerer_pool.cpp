#include "ask/answerer_pool.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>

#include "base/log.h"

namespace millrace {
namespace {

constexpr size_t kRememberedTexts = 16;
constexpr size_t kComparedBytes = size_t{32} << 10;
constexpr size_t kWorthwhileBytes = 256;  // A shorter prefix is not worth an uneven load,
constexpr int kMostExtraRows = 64;        // and none is worth more than this.

class AnswererPool final : public Answerer {
 public:
  explicit AnswererPool(std::vector<PoolMember> members) {
    for (PoolMember& member : members) seats_.push_back({std::move(member)});
  }

  // The members go first: their sinks call on the rest.
  ~AnswererPool() override {
    std::unique_lock lock(mutex_);
    is_closing_ = true;
    lock.unlock();
    for (Seat& seat : seats_) seat.member.answerer.reset();
  }

  void check(const QuestionPtr& question) override {
    for (const Seat& seat : seats_) seat.member.answerer->check(question);
  }

  bool has_room() const override {
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(seats_,
                               [](const Seat& seat) { return !seat.has_failed && seat.member.answerer->has_room(); });
  }

  Cancel ask(Inquiry inquiry, Sink sink) override {
    const auto errand = std::make_shared<Errand>(std::move(inquiry), std::move(sink));
    send(errand);
    return [errand] {
      const std::scoped_lock lock(errand->mutex);
      errand->is_cancelled = true;
      if (errand->cancel) errand->cancel();
    };
  }

  int feeding_threads() const override {
    int threads = 0;
    for (const Seat& seat : seats_) threads += seat.member.answerer->feeding_threads();
    return std::min(threads, std::max(row_thread_count(), 4 * static_cast<int>(seats_.size())));
  }

  std::optional<Activity> activity() const override {
    Activity total;
    for (const Seat& seat : seats_) {
      const Activity own = seat.member.answerer->activity().value_or(Activity{});
      total.usage += own.usage;
      total.running += own.running;
    }
    return total;
  }

 private:
  struct Seat {
    PoolMember member;
    int open = 0;
    bool has_failed = false;
    std::deque<std::string> texts;  // Of its latest inquiries.
  };

  struct Errand {
    Errand(Inquiry given, Sink taker) : inquiry(std::move(given)), sink(std::move(taker)) {}

    const Inquiry inquiry;
    const Sink sink;
    std::recursive_mutex mutex;
    Cancel cancel;
    bool is_cancelled = false;
  };

  static size_t shared_bytes(const Seat& seat, std::string_view text) {
    size_t most = 0;
    for (const std::string& earlier : seat.texts)
      most = std::max<size_t>(most, std::ranges::mismatch(text, earlier).in1 - text.begin());
    return most;
  }

  Seat& choose_seat(const Inquiry& inquiry) {
    std::string text = inquiry_text(inquiry).substr(0, kComparedBytes);
    const std::scoped_lock lock(mutex_);
    Seat* chosen = &*std::ranges::min_element(seats_, {}, [](const Seat& seat) {
      return std::tuple(seat.has_failed, !seat.member.answerer->has_room(), seat.open);
    });
    const int most_open = chosen->open + kMostExtraRows;
    size_t to_beat = shared_bytes(*chosen, text) + kWorthwhileBytes;
    for (Seat& seat : seats_) {
      if (seat.has_failed || seat.open > most_open || text.size() < to_beat) continue;
      if (const size_t shared = shared_bytes(seat, text); shared >= to_beat) {
        to_beat = shared + 1;
        chosen = &seat;
      }
    }
    ++chosen->open;
    chosen->texts.push_back(std::move(text));
    if (chosen->texts.size() > kRememberedTexts) chosen->texts.pop_front();
    return *chosen;
  }

  void send(const std::shared_ptr<Errand>& errand) {
    const std::scoped_lock lock(errand->mutex);
    if (errand->is_cancelled) return;
    Seat& seat = choose_seat(errand->inquiry);
    const Sink sink = [this, &seat, errand](Conclude conclude) { receive(seat, errand, std::move(conclude)); };
    try {
      errand->cancel = seat.member.answerer->ask(errand->inquiry, sink);
    } catch (...) {
      sink([error = std::current_exception()]() -> Answer { std::rethrow_exception(error); });
    }
  }

  void receive(Seat& seat, const std::shared_ptr<Errand>& errand, Conclude conclude) {
    std::unique_lock lock(mutex_);
    if (is_closing_) return;
    const std::optional<Error> failure = seat.member.answerer->failure();
    --seat.open;
    const bool has_other =
        std::ranges::any_of(seats_, [&](const Seat& other) { return &other != &seat && !other.has_failed; });
    const bool moves = failure && has_other;
    if (moves && !std::exchange(seat.has_failed, true)) {
      log_warning("{} has failed, and the other devices take its rows: {}", seat.member.name, failure->what());
    }
    lock.unlock();
    moves ? send(errand) : errand->sink(std::move(conclude));
  }

  mutable std::mutex mutex_;
  std::vector<Seat> seats_;
  bool is_closing_ = false;
};

}  // namespace

std::unique_ptr<Answerer> make_answerer_pool(std::vector<PoolMember> members) {
  return std::make_unique<AnswererPool>(std::move(members));
}

}  // namespace millrace
