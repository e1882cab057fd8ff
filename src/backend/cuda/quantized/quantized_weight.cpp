// A weight held as tiles. Small batches stream them; large ones expand a panel at a time for the dense multiply,
// to 16 bits or to int8.
#include <algorithm>
#include <optional>
#include <utility>

#include "backend/cuda/device_weight.h"
#include "backend/cuda/gemm/gemm_sm90.h"
#include "backend/cuda/quantized/quantized_kernels.h"
#include "backend/cuda/rows/row_ops.h"
#include "weights/quantize.h"

namespace millrace::cuda {
namespace {

// Canonical arrays reach the device in multiples of this many rows: whole strips, and whole FP8 blocks.
constexpr int kPackRowStep = 128;

// Hands out consecutive arrays. Without memory it only adds up their sizes.
class Carver {
 public:
  explicit Carver(std::byte* memory = nullptr) : memory_(memory) {}

  template <typename T>
  T* take(size_t bytes) {
    const size_t at = std::exchange(used_, used_ + aligned_bytes(bytes));
    return memory_ == nullptr || bytes == 0 ? nullptr : reinterpret_cast<T*>(memory_ + at);
  }
  size_t used() const { return used_; }

 private:
  std::byte* memory_;
  size_t used_ = 0;
};

void convert_dense(Segment& segment, DType dtype) {
  auto* dense = std::get_if<Dense>(&segment.layout);
  if (dense == nullptr || dense->dtype == dtype) return;
  std::vector<float> values(dense->values.size() / dtype_size(dense->dtype));
  to_floats(dense->dtype, dense->values.data(), values);
  std::vector<uint16_t> converted(values.size());
  from_floats(values, dtype, converted.data());
  *dense = {dtype, Bytes(std::move(converted))};
}

void pack_segments(Device& device, const Weight& weight, std::span<const TiledSegment> segments) {
  const int step = round_up(ceil_div(kStagedValues, weight.cols), kPackRowStep);
  for (int first = 0; first < weight.rows; first += step) {
    Weight slice = slice_rows(weight, first, std::min(step, weight.rows - first));
    for (size_t i = 0; i < segments.size(); ++i) {
      Segment& segment = slice.segments[i];
      convert_dense(segment, device.dtype());
      Carver sizes;
      tile_source(segment, slice.rows, [&](const Bytes& array) { return sizes.take<void>(array.size()); });
      Carver scratch(device.scratch(sizes.used()));
      const TileSource source = tile_source(segment, slice.rows, [&](const Bytes& array) {
        void* copy = scratch.take<void>(array.size());
        device.upload({array.data(), array.size()}, copy);
        return copy;
      });
      pack_tiles(device, source, segments[i], first / kStripRows);
    }
  }
}

class TiledWeight final : public DeviceWeight {
 public:
  TiledWeight(Device& device, std::span<const Weight> weights, const PackOptions& options)
      : gate_(options.gate),
        for_experts_(options.for_experts),
        panel_dtype_(options.in_int8 ? DType::int8 : device.dtype()) {
    inputs = weights.front().cols;
    std::vector<std::vector<int32_t>> features;
    for (const Weight& weight : weights) {
      MILLRACE_CHECK(weight.cols == inputs);
      features.push_back(tile_inputs(weight));
      const auto twin = static_cast<int>(std::ranges::find(features, features.back()) - features.begin());
      parts_.push_back({tile_segments(weight), weight.rows, is_gated() ? 0 : outputs, twin});
      outputs = parts_.back().first_output + weight.rows;
    }
    const auto& order = weights.front().input_order;
    permutes_inputs_ = !order.empty() && inputs * sizeof(uint16_t) <= kPortableSharedBytes &&
                       std::ranges::all_of(weights, [&](const Weight& weight) { return weight.input_order == order; });

    bytes = carve(Carver(), weights, features);
    memory_ = device.allocate(bytes);
    carve(Carver(memory_.get()), weights, features);
    for (size_t i = 0; i < parts_.size(); ++i) {
      const Part& part = parts_[i];
      pack_segments(device, weights[i], part.segments);
      if (part.input_order != nullptr)
        device.upload(std::as_bytes(std::span(weights[i].input_order)), part.input_order);
      if (part.features != nullptr) device.upload(std::as_bytes(std::span(features[i])), part.features);
    }
    stream_ = describe_stream();
    input_dtype = permutes_inputs_ ? device.dtype() : panel_dtype_;
    most_plain_rows = stream_ ? most_streamed_rows(device.target(), options.in_int8) : 0;
    if (options.in_int8) find_row_scales(device);
  }

  void multiply(Device& device, const Linear& op) const override {
    MILLRACE_CHECK(op.in.cols == inputs && op.out.cols == outputs);
    if (op.in.rows == 0) return;
    const Multiply whole{op.in, op.bias, op.accumulate, op.out, outputs};
    if (op.in.rows <= most_plain_rows && op.in.dtype == device.dtype()) {
      multiply_streaming(device, *stream_, whole);
    } else {
      multiply_by_panels(device, whole);
    }
  }

  std::optional<ChainedWeight> chained(DType input) const override {
    if (!stream_ || is_8_bit(input)) return std::nullopt;
    ChainedWeight weight = {.matrix = {.values = {.dtype = input}, .gate = gate_}};
    for (const Part& part : parts_) {
      if (part.features != nullptr || part.segments.front().format.kind == ScaleKind::fp8) return std::nullopt;
      weight.parts[weight.part_count++] = {part.segments.front(), part.first_output, part.rows};
    }
    return weight;
  }

  // Large steps expand all the experts at once.
  void multiply_experts(Device& device, const Multiply& op) const override {
    if (op.tile_rows != kStreamedExpertRows)
      return cuda::multiply(device, expand_panel(device, device.scratch(panel_bytes()), 0, outputs), op);
    StreamWeight stream = *stream_;
    stream.strips = stream.part_count * op.out.cols / kStripRows;
    for (StreamPart& part : stream.parts) {
      part.in = {nullptr, op.in.data, inputs};
      part.rows = op.out.cols;
    }
    stream_multiply(device, stream,
                    plan_stream(device.target(), op.in.rows, stream.strips, is_gated(), stream.slot_words, true), op);
  }

  bool streams() const override { return stream_.has_value(); }

  void look_up(Device& device, const Token* ids, float scale, Tensor out) const override {
    const Part& part = parts_.front();
    for (const TiledSegment& segment : part.segments) look_up_tiles(device, segment, part.input_order, ids, scale, out);
  }

  size_t scratch_bytes(const Device& /*device*/, int rows) const override {
    if (for_experts_) return panel_bytes();
    const int streamed = std::min(rows, most_plain_rows);
    size_t staged = 0;
    for (const Part& part : parts_) staged += staged_bytes(part, round_up(streamed, 32));
    return std::max(staged,
                    panel_bytes() + permuted_bytes(rows) + (is_8_bit(panel_dtype_) ? narrowed_bytes(rows, inputs) : 0));
  }

 private:
  struct Part {
    std::vector<TiledSegment> segments;
    int rows = 0;
    int first_output = 0;
    int twin = 0;  // The first part whose tiles take the inputs in the same order.
    int32_t* input_order = nullptr;
    int32_t* features = nullptr;

    int tiles() const { return segments.back().first_tile + segments.back().tile_count; }
  };

  bool is_gated() const { return gate_ != Activation::none; }
  int panel_width() const { return panel_outputs(outputs, inputs, is_gated()); }
  size_t wide_panel_bytes() const { return expanded_panel_bytes(outputs, inputs, is_gated(), for_experts_); }
  size_t panel_bytes() const {
    if (panel_dtype_ != DType::int8) return wide_panel_bytes();
    return wide_panel_bytes() / 2 + (rotates_tiles() ? 0 : wide_panel_bytes());
  }
  // Whether the blocks that are rotated lie in neighbouring tiles. If not, int8 panels are made from 16-bit ones.
  bool rotates_tiles() const {
    return std::ranges::all_of(parts_, [this](const Part& part) {
      return part.segments.size() == 1 && (permutes_inputs_ || part.input_order == nullptr);
    });
  }
  size_t permuted_bytes(int rows) const { return permutes_inputs_ ? sizeof(uint16_t) * rows * inputs : 0; }
  static size_t staged_bytes(const Part& part, int rows) { return sizeof(uint16_t) * rows * part.tiles() * kTileCols; }

  size_t carve(Carver memory, std::span<const Weight> weights, std::span<const std::vector<int32_t>> features) {
    for (size_t i = 0; i < parts_.size(); ++i) {
      Part& part = parts_[i];
      for (TiledSegment& segment : part.segments) {
        segment.tiles = memory.take<uint32_t>(tile_bytes(segment, part.rows));
        segment.blocks = memory.take<uint32_t>(block_bytes(segment, part.rows));
      }
      part.input_order = memory.take<int32_t>(weights[i].input_order.size() * sizeof(int32_t));
      part.features = memory.take<int32_t>(features[i].size() * sizeof(int32_t));
    }
    return memory.used();
  }

  // Nothing for a weight with a dense part, or with more parts or segments than a launch can describe.
  std::optional<StreamWeight> describe_stream() const {
    if (parts_.size() > kMaxStreamParts) return std::nullopt;
    StreamWeight stream{.gate = gate_};
    int segments = 0;
    for (const Part& part : parts_) {
      stream.parts[stream.part_count++] = {{}, segments, part.tiles(), stream.strips, part.first_output, part.rows};
      stream.strips += ceil_div(part.rows, kStripRows);
      for (const TiledSegment& segment : part.segments) {
        if (segments == kMaxStreamSegments || segment.format.kind == ScaleKind::none) return std::nullopt;
        stream.segments[segments++] = segment;
        stream.slot_words = std::max(stream.slot_words, kStripRows + segment.tile_words);
      }
    }
    return stream;
  }

  void multiply_streaming(Device& device, StreamWeight stream, const Multiply& op) const {
    const StreamShape shape = plan_stream(device.target(), op.in.rows, stream.strips, is_gated(), stream.slot_words);
    Carver scratch(device.scratch(scratch_bytes(device, op.in.rows)));
    std::vector<StreamInput> staged;
    for (int i = 0; i < stream.part_count; ++i) {
      const Part& part = parts_[i];
      StreamInput& in = stream.parts[i].in;
      if (part.twin != i) {
        in = stream.parts[part.twin].in;
      } else if (part.features == nullptr && shape.row_groups == 1) {
        in = {nullptr, op.in.data, inputs};
      } else {
        in = {part.features, scratch.take<void>(staged_bytes(part, shape.padded_rows())), part.tiles() * kTileCols};
        staged.push_back(in);
      }
    }
    stage_inputs(device, op.in, staged);
    stream_multiply(device, stream, shape, op);
  }

  // The rows behind outputs [first, first + count).
  Tensor panel_at(void* memory, DType dtype, int first, int count) const {
    float* scales =
        is_8_bit(dtype) ? reinterpret_cast<float*>(row_scales_.get()) + (is_gated() ? 2 * first : first) : nullptr;
    return {memory, dtype, is_gated() ? 2 * round_up(count, kGateInterleave) : count, inputs, scales};
  }

  void fill_panel(Device& device, const Tensor& panel, int first) const {
    const int count = is_gated() ? panel.rows / 2 : panel.rows;
    for (size_t i = 0; i < parts_.size(); ++i) {
      const Part& part = parts_[i];
      const int begin = std::max(first, part.first_output);
      const int end = is_gated() ? first + count : std::min(first + count, part.first_output + part.rows);
      if (begin >= end) continue;
      const Expansion to{.out = panel,
                         .input_order = permutes_inputs_ ? nullptr : part.input_order,
                         .first_row = begin - part.first_output,
                         .rows = end - begin,
                         .out_row = is_gated() ? static_cast<int>(i) * kGateInterleave : begin - first,
                         .interleaved = is_gated()};
      for (const TiledSegment& segment : part.segments) expand_tiles(device, segment, to);
    }
  }

  // Also writes the rows' scales. The 16-bit panel lies behind the other.
  void fill_through_16_bits(Device& device, const Tensor& panel, int first) const {
    const Tensor wide = {static_cast<std::byte*>(panel.data) + panel.rows * panel.row_bytes(), device.dtype(),
                         panel.rows, inputs};
    fill_panel(device, wide, first);
    convert_rows(device, wide, panel);
  }

  void find_row_scales(Device& device) {
    const int rows = panel_at(nullptr, device.dtype(), 0, outputs).rows;
    row_scales_ = device.allocate((rows + kScalePadding) * sizeof(float));
    bytes += rows * sizeof(float);
    std::byte* scratch = device.scratch(expanded_panel_bytes(outputs, inputs, is_gated(), false) / 2 * 3);
    for (int first = 0; first < outputs; first += panel_width())
      fill_through_16_bits(device, panel_at(scratch, DType::int8, first, std::min(panel_width(), outputs - first)),
                           first);
    check(cudaStreamSynchronize(device.stream()), "packing weights");  // Kernels read the scales early.
  }

  Matrix expand_panel(Device& device, void* memory, int first, int count) const {
    const Tensor panel = panel_at(memory, panel_dtype_, first, count);
    panel_dtype_ != DType::int8 || rotates_tiles() ? fill_panel(device, panel, first)
                                                   : fill_through_16_bits(device, panel, first);
    return {panel, gate_, /*constant=*/false};
  }

  void multiply_by_panels(Device& device, Multiply whole) const {
    std::byte* scratch = device.scratch(scratch_bytes(device, whole.in.rows));
    if (permutes_inputs_) {
      permute_columns(device, whole.in, parts_.front().input_order, scratch + panel_bytes());
      whole.in.data = scratch + panel_bytes();
    }
    whole.in = narrowed(device, whole.in, panel_dtype_, scratch + panel_bytes() + permuted_bytes(whole.in.rows));
    for (int first = 0; first < outputs; first += panel_width()) {
      Multiply range = whole;
      range.out.cols = std::min(panel_width(), outputs - first);
      range.out.data = static_cast<std::byte*>(whole.out.data) + first * dtype_size(whole.out.dtype);
      range.bias = whole.bias == nullptr ? nullptr : whole.bias + first;
      cuda::multiply(device, expand_panel(device, scratch, first, range.out.cols), range);
    }
  }

  Activation gate_;
  bool for_experts_;
  DType panel_dtype_;
  Buffer row_scales_;  // Of int8 panels.
  std::vector<Part> parts_;
  bool permutes_inputs_ = false;  // All parts share an input order, which panels then leave to the inputs.
  std::optional<StreamWeight> stream_;
  Buffer memory_;
};

}  // namespace

std::unique_ptr<DeviceWeight> pack_quantized(Device& device, std::span<const Weight> parts,
                                             const PackOptions& options) {
  MILLRACE_CHECK(options.gate == Activation::none ? !parts.empty()
                                                  : parts.size() == 2 && parts[0].rows == parts[1].rows);
  std::vector<Weight> weights(parts.begin(), parts.end());
  for (Weight& weight : weights) {
    if (options.quantize_fp8 && weight.segments.size() == 1 &&
        std::holds_alternative<Dense>(weight.segments.front().layout)) {
      weight = quantize(weight, Quantization::fp8, device.threads());
    }
  }
  return std::make_unique<TiledWeight>(device, weights, options);
}

}  // namespace millrace::cuda
