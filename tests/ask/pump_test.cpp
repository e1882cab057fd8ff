#include "ask/pump.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <memory>
#include <string>
#include <vector>

namespace millrace {
namespace {

// Answers each inquiry at once with its number.
class EchoAnswerer final : public Answerer {
 public:
  bool has_room() const override { return true; }
  int feeding_threads() const override { return 6; }

  Cancel ask(Inquiry inquiry, Sink sink) override {
    sink([number = inquiry.number] { return Answer{.value = std::to_string(number)}; });
    return [] {};
  }
};

TEST(Pump, ManyThreadsAnswerEachInquiryOnceRunAfterRun) {
  EchoAnswerer answerer;
  Pump pump(answerer);
  for (const size_t count : {20'000, 0, 1, 17}) {
    std::vector<std::atomic<int>> heard(count);
    ASSERT_TRUE(pump.run(count, [&](size_t index) {
      pump.ask({.number = index}, [&, index](const Answer&) {
        pump.ask({.number = index}, [&](const Answer& second) { ++heard.at(std::stoul(answer_text(second))); });
      });
    }));
    EXPECT_TRUE(std::ranges::all_of(heard, [](const std::atomic<int>& times) { return times == 1; }));
  }
}

TEST(Pump, AnswersBesideOneThatFailsAreStillDelivered) {
  EchoAnswerer answerer;
  Pump pump(answerer);
  std::atomic<int> asked = 0;
  std::atomic<int> heard = 0;
  const auto start = [&](size_t index) {
    ++asked;
    pump.ask({.number = index}, [&, index](const Answer&) {
      ++heard;
      if (index == 1000) fail("the disk is full");
    });
  };
  EXPECT_THROW(pump.run(SIZE_MAX / 2, start), Error);
  EXPECT_LE(asked - heard, answerer.feeding_threads());  // Each may ask once more as the pump closes.
}

// Outside `run`, nothing else would wake a thread.
TEST(Pump, ALoneAnswerWakesAThread) {
  EchoAnswerer answerer;
  Pump pump(answerer);
  for (uint64_t number = 0; number < 500; ++number) {
    const auto heard = std::make_shared<std::promise<std::string>>();
    std::future<std::string> text = heard->get_future();
    pump.ask({.number = number}, [heard](const Answer& answer) { heard->set_value(answer_text(answer)); });
    EXPECT_EQ(text.get(), std::to_string(number));
  }
}

}  // namespace
}  // namespace millrace
