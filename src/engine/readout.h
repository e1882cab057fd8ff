// What is read from a step's final hidden states: sampled tokens, log-probabilities and sums.
//
// Questions are collected, enqueued together, and answered once a later fence has passed. They name output rows, and
// must come in ascending order of those.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/backend.h"

namespace millrace {

class Model;
struct ModelSpec;

class Readout {
 public:
  // Logits are made `logit_rows` rows at a time, which bounds their memory whatever the step's size.
  // What the constructor allocates. The last two are mirrored on the host.
  struct Sizes {
    size_t scratch = 0;
    size_t tokens = 0;
    size_t scores = 0;
  };
  static Sizes sizes(const ModelSpec& spec, const BatchLimits& limits, int logit_rows);

  Readout(Backend& backend, Model& model, const BatchLimits& limits, int logit_rows);

  // Each returns the index of its answer. The spans of a SampleRow must last until `enqueue`.
  int sample(const SampleRow& row);
  int score(int row, std::span<const Token> targets, int top);  // targets.size() + top answers.
  int sum(RowRange rows);

  // Voids the previous answers, and overwrites `device_tokens`.
  void enqueue(Tensor hidden);

  Token token(int index) const { return tokens_.on_host<Token>()[index]; }
  std::span<const TokenLogprob> scores(int index, int count) const;
  std::span<const double> sums(int index) const;

  // Where pending_token(index) is looked up.
  const Token* device_tokens() const { return tokens_.on_device<Token>(); }

 private:
  // Results on the device, and their copy on the host.
  struct Mirror {
    Buffer device;
    Buffer host;
    size_t bytes = 0;

    void reserve(Backend& backend, size_t wanted);
    void download(Backend& backend, size_t wanted) const;
    template <typename T>
    T* on_device() const {
      return reinterpret_cast<T*>(device.get());
    }
    template <typename T>
    const T* on_host() const {
      return reinterpret_cast<const T*>(host.get());
    }
  };

  void enqueue_logit_ops(Tensor hidden);
  void enqueue_sums(Tensor hidden);

  Backend& backend_;
  Model& model_;
  int logit_rows_;
  size_t scratch_bytes_;
  Buffer scratch_;  // Logits, and then sums.
  Mirror tokens_;
  Mirror scores_;
  Buffer host_sums_;
  size_t host_sums_bytes_ = 0;

  std::vector<SampleRow> sample_rows_;
  std::vector<LogprobRow> score_rows_;
  std::vector<Token> targets_;  // Of all score rows, one after another.
  std::vector<int> target_counts_;
  int score_count_ = 0;
  std::vector<RowRange> ranges_;
};

}  // namespace millrace
