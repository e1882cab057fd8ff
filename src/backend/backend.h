// The seam between the model and a device: memory, weight packing and fused ops.
//
// Ops only enqueue, and run in the order given. Pointers and tensors are device memory; spans are host memory and
// are read before the call returns. One thread at a time uses a back end.
#pragma once

#include <chrono>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/batch.h"
#include "backend/experts.h"
#include "backend/sampling.h"
#include "backend/tensor.h"
#include "weights/weight.h"

namespace millrace {

class EncoderBatch;

struct BackendOptions {
  // A GPU keeps activations in this type. The CPU keeps them in FP32 and, unless this is f32, may round a
  // multiply's inputs (to int8 for quantised weights).
  DType dtype = DType::bf16;
  bool deterministic = false;  // A row's bits depend on its own sequence's tokens alone.
  int threads = 0;             // 0: default_thread_count().
};

struct DeviceInfo {
  std::string name;  // As in "NVIDIA H100 80GB HBM3" or "CPU (AVX2, 8 threads)".
  bool is_gpu = false;
  size_t total_bytes = 0;
};

enum class Activation { none, silu, gelu_tanh, sigmoid };  // Only Backend::gate takes the last.

struct PackOptions {
  // Not none: the parts are {gate, up} and a multiply yields activation(gate) * up.
  Activation gate = Activation::none;
  bool quantize_fp8 = false;  // Dense parts become E4M3 with the scale max |row| / 448.
  bool lookup = false;        // Backend::embed will read it (one part). It can be multiplied as well.
  bool for_experts = false;   // Only Backend::mix_experts will read it. Parts have one segment and no input order.
  bool in_int8 = false;       // A GPU multiplies in int8. Dense parts are held in 8 bits on every device.
};

// Matrices that share an input, stacked by rows, in a back end's own order.
class PackedWeight {
 public:
  virtual ~PackedWeight() = default;

  int inputs = 0;
  int outputs = 0;  // Half the stacked rows, when gated.
  size_t bytes = 0;
  // Multiplies take activations of the back end's type, and also of this one, which saves them a pass.
  DType input_dtype = DType::f32;
  int most_plain_rows = 0;  // With no more rows than this, the back end's type is the faster.
  int fewest_rows_to_fp8 = std::numeric_limits<int>::max();  // From this many on, a gated multiply can write fp8.
};

// Adds B (A x) to `outputs` columns from `first_output` on, for the rows that use `adapter`.
struct LoraMatrix {
  int adapter = 0;
  int first_output = 0;
  int outputs = 0;
  int rank = 0;
  std::vector<float> a;  // [rank, inputs]
  std::vector<float> b;  // [outputs, rank], with the adapter's scale multiplied in.
};

class PackedLora {
 public:
  virtual ~PackedLora() = default;
};

// residual = (residual + delta) * scale, then out = rms_norm(residual) * weight. Norm weights are FP32 [cols], ready to
// multiply.
struct AddNorm {
  Tensor residual;
  Tensor delta;                         // Optional.
  const float* delta_weight = nullptr;  // Optional: delta is first RMS-normed with these weights.
  float scale = 1;                      // Needs a delta.
  const float* weight = nullptr;        // Optional: without it, out = residual.
  float epsilon = 0;
  Tensor out;  // Activations, which may be `delta`, or a PackedWeight's input_dtype.
};

// The columns of some activations from `first` on.
struct Columns {
  Tensor of;
  int first = 0;
};

// values = rms_norm(values) * weight, for `cols` columns.
struct ColumnNorm {
  Columns values;
  int cols = 0;
  const float* weight = nullptr;
  float epsilon = 0;
};

// out = activation(gate) * up, where a multiply cannot do it.
struct Gate {
  Columns gate;
  Columns up;
  Activation activation = Activation::silu;
  Tensor out;  // Activations, or a PackedWeight's input_dtype.
};

inline constexpr float kLoosestFp8Scale = 128;

// out = in x weight^T + bias, or out += that. Gated weights take neither a bias nor `accumulate`.
struct Linear {
  Tensor in;
  const PackedWeight* weight = nullptr;
  const float* bias = nullptr;  // Optional, [outputs].
  bool accumulate = false;
  // Activations; or, for logits, FP32 with no gate, bias or `accumulate`; or fp8 if the weight allows it. An fp8 row's
  // scale may then be up to kLoosestFp8Scale times what its largest value needs.
  Tensor out;
};

// Norms queries and keys by head (if weights are given), applies RoPE, writes every row's key and value to the
// cache, then attends over the cache.
struct Attention {
  Tensor qkv;                     // [rows, heads of queries, keys, values and perhaps more, head_dim]; overwritten.
  const float* q_norm = nullptr;  // Optional, [head_dim].
  const float* k_norm = nullptr;
  bool norms_values = false;  // By head as well, without weights. Needs q_norm.
  float epsilon = 0;
  const float* sinks = nullptr;  // Optional, [heads]: the score of one more key, whose value is zero.
  int group = 0;
  bool writes_cache = true;  // If not, `qkv` holds only queries, and the cache is an earlier layer's.
  void* cache = nullptr;     // `cache_pages` pages of this layer, within memory from Backend::allocate.
  int cache_pages = 0;
  size_t page_stride = 0;  // At least Backend::page_bytes: other layers' pages may lie between.
  Tensor out;              // [rows, heads * head_dim]: activations, or a PackedWeight's input_dtype.
};

struct RowRange {
  int first = 0;
  int count = 0;
};

// A point in the queue of ops.
class Fence {
 public:
  virtual ~Fence() = default;
  // Returns once everything before the fence has run. Throws if the device fails or takes longer than `timeout`.
  virtual void wait(std::chrono::milliseconds timeout) = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual DeviceInfo info() const = 0;
  virtual DType activation_dtype() const = 0;

  // Memory. Allocations are zeroed and aligned to 256 bytes; on the CPU they take memory only as they are written.
  virtual size_t free_bytes() const = 0;
  virtual size_t used_bytes() const = 0;  // By this back end, its driver's overhead included.
  virtual Buffer allocate(size_t bytes) = 0;
  virtual Buffer allocate_host(size_t bytes) = 0;  // Host memory that `download` can fill without blocking.
  virtual void upload(std::span<const std::byte> host, void* device) = 0;
  virtual void download(const void* device, std::span<std::byte> host) = 0;  // Valid after the next fence.
  virtual std::unique_ptr<Fence> fence() = 0;

  // Setting up. Pack every weight first: make_batch also reserves the working memory that their multiplies need, so
  // that what is free afterwards can go to the cache.
  virtual std::unique_ptr<PackedWeight> pack(std::span<const Weight> parts, const PackOptions& options) = 0;
  virtual std::unique_ptr<PackedLora> pack_lora(std::span<const LoraMatrix> matrices) = 0;
  virtual std::unique_ptr<Batch> make_batch(const Mixers& mixers, const BatchLimits& limits) = 0;
  virtual std::unique_ptr<EncoderBatch> make_encoder_batch(const BatchLimits& limits) = 0;  // In place of a Batch.
  virtual size_t page_bytes(const AttentionSpec& spec) const = 0;  // Keys and values of one page in one layer.
  virtual size_t expert_workspace_bytes(const ExpertSpec& /*spec*/, int /*cols*/, int /*rows*/) const { return 0; }

  // The forward pass.
  // out = table[token] * scale. Pending tokens are read from `sampled`; kNoToken there reads row 0.
  virtual void embed(const Batch& batch, const PackedWeight& table, const Token* sampled, float scale, Tensor out) = 0;
  virtual void add_norm(const AddNorm& op) = 0;
  virtual void linear(const Linear& op) = 0;
  virtual void attention(const Batch& batch, const Attention& op) = 0;
  virtual void delta_rule(const Batch& batch, const DeltaRule& op) = 0;
  virtual void mix_experts(const Experts& op) = 0;
  virtual void gather_output_rows(const Batch& batch, Tensor in, Tensor out) = 0;  // Of one type, perhaps of 8 bits.
  // `in` and `out` are activations, with a row for each of the batch's rows.
  virtual void add_lora(const Batch& batch, const PackedLora& lora, Tensor in, Tensor out) = 0;
  virtual void gate(const Gate& op) = 0;
  virtual void norm_columns(const ColumnNorm& op) = 0;

  // Calls `enqueue`, or repeats what it enqueued the last time `key` was given. Key 0 is never recorded. Only the
  // forward pass's ops may be recorded, and a back end may fuse neighbours among them.
  virtual void replay(uint64_t /*key*/, const std::function<void()>& enqueue) { enqueue(); }

  // Outputs. Logits are FP32 and are left as they were; `soft_cap` applies as in AttentionSpec.
  virtual void sample(Tensor logits, float soft_cap, std::span<const SampleRow> rows, Token* out) = 0;
  virtual void log_probabilities(Tensor logits, float soft_cap, std::span<const LogprobRow> rows, const Token* sampled,
                                 TokenLogprob* out) = 0;
  // out[i] = the sum of range i's rows, each value first rounded to a multiple of 2^-24 (ties to even), which makes
  // the sum exact and so independent of how a sequence is chunked.
  virtual void sum_rows(Tensor in, std::span<const RowRange> ranges, double* out /* [ranges, cols] */) = 0;

  // Copies whole pages, for a sequence that forks inside one. `cache` is `layers` caches, one after another.
  struct PageCopy {
    int32_t from = 0;
    int32_t to = 0;
  };
  virtual void copy_pages(void* cache, int layers, int cache_pages, size_t page_bytes,
                          std::span<const PageCopy> copies) = 0;
};

}  // namespace millrace
