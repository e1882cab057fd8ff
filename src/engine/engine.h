// A loaded model on one device: token requests in, events out.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/options.h"
#include "engine/request.h"

namespace millrace {

class Backend;
class TextModel;

// Fixed once the engine has started.
struct EngineInfo {
  std::string device;  // As in "NVIDIA H100 80GB HBM3".
  bool is_gpu = false;
  DType dtype = DType::bf16;
  DType cache_dtype = DType::bf16;
  std::string quantization;  // What the weights are now; "none" for plain ones.
  int vocab_size = 0;
  int hidden_size = 0;
  bool can_generate = true;  // False for a checkpoint without an output head.
  bool is_encoder = false;   // It reads a text whole, and has no cache.
  PoolingSpec pooling;
  int embedding_size = 0;  // A whole vector's values.
  int max_model_len = 0;
  int max_num_seqs = 0;
  int max_num_batched_tokens = 0;
  int64_t cache_tokens = 0;
  uint64_t weight_bytes = 0;
  uint64_t cache_bytes = 0;
  double load_seconds = 0;
  SamplingParams default_sampling;  // The model's own, from generation_config.json.
};

struct EngineStats {
  int running = 0;
  int waiting = 0;
  int64_t used_pages = 0;
  int64_t total_pages = 0;
  uint64_t peak_memory_bytes = 0;
  // Since the start:
  int64_t steps = 0;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t output_tokens = 0;
  int64_t preemptions = 0;
};

using RequestId = uint64_t;

// Runs on threads of its own. Every member may be called from any thread.
class Engine {
 public:
  explicit Engine(const EngineOptions& options);
  Engine(const EngineOptions& options, std::unique_ptr<Backend> backend);  // In place of EngineOptions::device.
  ~Engine();  // Drops what is unfinished; no sink is called once it has returned.

  const EngineOptions& options() const;
  const EngineInfo& info() const;
  EngineStats stats() const;
  std::optional<Error> failure() const;  // If it has failed for good: every request now ends with this error.

  // The tokenizer and chat template; null for dummy weights that come without them.
  std::shared_ptr<const TextModel> text() const;

  // Throws Error (invalid_request) for a request that can never run, and then never calls `sink`. It does not block
  // and sets no bound on the queue: callers bound what they have in flight. Requests start in the order given.
  RequestId submit(Request request, EventSink sink);

  // Unfinished choices end with FinishReason::cancelled and free their pages. A finished id is ignored.
  void cancel(RequestId id);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace millrace
