#include "quantize/quantize_model.h"

#include "quantize/calibration.h"
#include "quantize/compressed_tensors_export.h"
#include "quantize/gguf_export.h"
#include "quantize/source_model.h"
#include "quantize/staged_output.h"

namespace millrace {

uint64_t quantize_model(const std::filesystem::path& model, const QuantizeOptions& options) {
  const bool as_gguf = options.format == Quantization::q8_0 || options.format == Quantization::q4_0;
  if (!as_gguf && options.output.extension() == ".gguf") {
    fail_usage("fp8 and int4 are written as a folder: for a GGUF file, use --format q8_0 or q4_0");
  }
  const bool calibrated = options.calibration.has_value();
  if (calibrated && options.format != Quantization::int4) fail_usage("--calibration applies to --format int4 alone");

  const SourceModel source(model, options.threads);
  StagedOutput output(options.output);
  ThreadPool pool(options.threads);
  if (as_gguf) {
    export_gguf(source, options.format, output.path(), pool);
  } else {
    std::vector<LayerActivity> activity;
    if (calibrated) activity = calibrate(source, *options.calibration, options.calibration_tokens, options.threads);
    export_compressed_tensors(source, options.format, activity, output.path(), pool);
  }
  return output.commit();
}

}  // namespace millrace
