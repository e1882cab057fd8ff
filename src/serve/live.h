// Chat, completions and embeddings for a client that waits: from a request's body, through the engine, to its reply.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "openai/request_parser.h"
#include "serve/budget.h"
#include "serve/http.h"
#include "serve/metrics.h"
#include "serve/work_queue.h"

namespace millrace {

// The engine's output thread uses it until the engine is gone, so it must outlive the engine.
class LiveService {
 public:
  LiveService(Engine& engine, const ParserOptions& options, int max_sequences, WorkQueue& workers);

  // Submits the request and returns; the reply follows from other threads. Throws if the request is refused.
  void start(Endpoint endpoint, const Json& body, const std::shared_ptr<Reply>& reply,
             std::chrono::steady_clock::time_point arrival);

  std::string metrics_page() const { return metrics_.render(engine_, sequences_.used()); }

 private:
  class OpenCall;

  Engine& engine_;
  WorkQueue& workers_;
  const RequestParser parser_;
  Budget sequences_;
  Metrics metrics_;
  std::atomic<uint64_t> next_number_ = 0;
};

}  // namespace millrace
