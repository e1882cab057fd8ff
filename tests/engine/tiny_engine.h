// An engine with a tiny random model whose tokens are bytes, and a way to run requests to their end.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine.h"
#include "fake_device.h"
#include "support/support.h"

namespace millrace::testing {

inline constexpr Token kEndOfText = 256;
inline constexpr Token kEndOfTurn = 257;
inline constexpr int kTinyContext = 160;

struct TinySetup {
  bool is_gpu = false;
  int pages = 512;
  int step_tokens = 64;
  float logit_scale = 20;
  bool computes = true;
  std::string config = R"("model_type": "llama", "architectures": ["LlamaForCausalLM"])";
  int context = kTinyContext;
  EngineOptions options = {};
};

// Writes the model's files, and returns options that load them.
EngineOptions tiny_model(const TempDir& folder, const TinySetup& setup);

// Each choice's events, joined into one. It checks that each choice ends once.
class Outcomes {
 public:
  EventSink sink(int choices);
  std::vector<std::vector<Event>> wait();  // [requests, choices]

 private:
  std::mutex mutex_;
  std::condition_variable ended_;
  std::vector<std::vector<Event>> events_;
  int open_ = 0;
};

struct TinyEngine {
  explicit TinyEngine(const TinySetup& setup = {});

  std::vector<std::vector<Event>> run_all(const std::vector<Request>& requests);
  Event run(const Request& request) { return run_all({request})[0][0]; }

  TempDir folder;
  FakeDevice* device = nullptr;
  std::optional<Engine> engine;
};

std::vector<Token> byte_tokens(std::string_view text);

// Greedy and ignoring the end of text, unless `task` is changed.
Request generation(std::string_view prompt, int max_tokens);
inline Generate& task(Request& request) { return std::get<Generate>(request.task); }

// Everything in an event that may not depend on how the request was run, with numbers to the bit.
std::string fingerprint(const Event& event);

}  // namespace millrace::testing
