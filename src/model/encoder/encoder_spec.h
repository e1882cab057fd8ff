// From an encoder's config.json to a ModelSpec.
#pragma once

#include "model/config_reader.h"
#include "model/encoder/encoder_family.h"
#include "model/model_spec.h"

namespace millrace {

// `config` has the family's defaults.
void read_encoder_spec(const ConfigReader& config, const EncoderFamily& family, ModelSpec& spec);

}  // namespace millrace
