// An encoder's ops on the CPU.
#pragma once

#include <memory>

#include "backend/cpu/kernels.h"
#include "backend/encoder_batch.h"
#include "base/thread_pool.h"

namespace millrace::cpu {

std::unique_ptr<EncoderBatch> make_cpu_encoder_batch(const Kernels& kernels, ThreadPool& pool);

}  // namespace millrace::cpu
