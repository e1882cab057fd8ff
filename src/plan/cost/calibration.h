// Fits a device's efficiencies to the times that `bench` measured on it.
#pragma once

#include <span>

#include "plan/cost/hardware.h"
#include "plan/cost/timing.h"

namespace millrace {

struct Observation {
  Effort effort;
  double seconds = 0;
};

// Least squares on the logarithm of time. Efficiencies of which the observations say little move together, so that a
// single one already tells a slow machine from a quick one; those keep their wide bounds.
void calibrate(Hardware& hardware, std::span<const Observation> observations);

}  // namespace millrace
