// The forward pass of every family on every back end.
#pragma once

#include "backend/backend.h"
#include "model/arena.h"
#include "model/model_spec.h"
#include "model/packed_model.h"

namespace millrace {

// One allocation, slab after slab.
struct KvCache {
  Buffer memory;
  int pages = 0;
  size_t page_bytes = 0;  // In one slab.

  std::byte* slab(int index) const { return memory.get() + page_bytes * pages * index; }
};

// Enqueues one step. What it enqueues depends on the batch through `shape` alone, so it can be recorded and replayed.
class ForwardPass {
 public:
  ForwardPass(Backend& backend, const ModelSpec& spec, const PackedModel& weights, const KvCache& cache,
              const Arena& arena, const Batch& batch, const BatchShape& shape);

  void run(const Token* sampled);

  // Where `run` leaves the output rows' final hidden states.
  Tensor result() const;

 private:
  void embed(const Token* sampled);
  Tensor attend(const PackedLayer& layer, CacheSlot slot);
  void feed_forward(const PackedLayer& layer);
  Tensor keep_output_rows(Tensor attended);
  void finish();

  void norm_residual(const DeviceVector& weight, Tensor out);
  void add_to_residual(const PackedProjection& projection, Tensor in, const DeviceVector& post_norm);
  void project(const PackedProjection& projection, Tensor in, Tensor out, bool accumulate = false);

  Tensor activations(const Region& region, int cols) const;
  Tensor input_of(const PackedProjection& projection) const;
  Tensor residual() const;

  Backend& backend_;
  const ModelSpec& spec_;
  const PackedModel& weights_;
  const KvCache& cache_;
  const Batch& batch_;
  const BatchShape shape_;
  const DType dtype_;

  Arena arena_;
  int rows_;
  const float* pending_post_norm_ = nullptr;  // Set while Arena::delta waits to join the residual.
};

}  // namespace millrace
