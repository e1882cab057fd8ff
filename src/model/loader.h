// Brings a checkpoint's weights onto a device, a layer at a time, so that the host never holds more than two.
#pragma once

#include "model/model.h"
#include "model/packed_model.h"

namespace millrace {

PackedModel load_weights(const Checkpoint& checkpoint, const ModelSpec& spec, Backend& backend,
                         const ModelOptions& options);

}  // namespace millrace
