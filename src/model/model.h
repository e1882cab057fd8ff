// A model on a back end: its packed weights, activation arena and KV cache, and the one forward pass.
//
// Set it up in this order, so that the cache can take whatever memory is left:
//   Model model(checkpoint, spec, backend, options);
//   model.reserve(limits);
//   model.allocate_cache(spare_bytes / model.page_bytes());
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "model/model_spec.h"

namespace millrace {

struct ModelOptions {
  bool dummy_weights = false;
  std::string quantization;  // As --quantization spells it; empty: whatever the checkpoint is.
  DType cache_dtype = DType::bf16;
  std::vector<std::filesystem::path> adapters;  // PEFT LoRA folders, in the order of BatchSequence::adapter.
  int threads = 0;                              // For quantising while loading. 0: default_thread_count().
};

class Model {
 public:
  // Packs every weight; the checkpoint is not needed afterwards. The back end must outlive the model.
  Model(const Checkpoint& checkpoint, ModelSpec spec, Backend& backend, const ModelOptions& options);
  ~Model();

  const ModelSpec& spec() const;            // With the cache's type filled in.
  const std::string& quantization() const;  // What the weights are now; "none" for plain ones.
  size_t weight_bytes() const;

  // Makes the back end's Batch and the activation arena. Once.
  void reserve(const BatchLimits& limits);

  // What one page number costs: kPageTokens tokens of one layer group, in every slab.
  size_t page_bytes() const;
  void allocate_cache(int pages);  // Once.
  void copy_pages(std::span<const Backend::PageCopy> copies);

  // Enqueues a step. Returns the final, normed hidden states, [layout.output_rows.size(), hidden_size] activations,
  // which stay valid for the ops that are enqueued before the next step. `sampled` resolves pending tokens; recorded
  // steps keep its address, so it must be the same every time.
  Tensor forward(const BatchLayout& layout, const Token* sampled);

  // out = FP32 [hidden.rows, vocab_size], before the soft cap. Needs spec().has_head.
  void logits(Tensor hidden, Tensor out);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace millrace
