#include "plan/cost/calibration.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace millrace {
namespace {

constexpr int kFitSweeps = 150;
constexpr double kProbe = 1e-4;
constexpr double kLongestMove = 0.5;

// The squared ratio of a cell's noise to the doubt about an efficiency, both as logarithms.
constexpr double kAssumedStiffness = 0.02;
constexpr double kFittedStiffness = 0.1;

// The sum over the cells of the squared share of their time that an efficiency must decide, to count as measured.
constexpr double kTellingCurvature = 0.04;

// How the squared error changes as the logarithms of some efficiencies grow.
struct Slope {
  double gradient = 0;
  double curvature = 0;
};

class EfficiencyFit {
 public:
  EfficiencyFit(const Hardware& hardware, std::span<const Observation> observations)
      : hardware_(hardware), observations_(observations) {}

  Efficiencies efficiencies() const {
    Efficiencies values = hardware_.usual;
    for (size_t kind = 0; kind < kWorkKinds; ++kind)
      values[kind] = capped(values[kind] * std::exp(common_ + own_[kind]));
    return values;
  }

  double capped(double efficiency) const { return hardware_.is_gpu ? std::min(efficiency, 1.0) : efficiency; }

  Slope slope(size_t kind) const {
    const Efficiencies now = efficiencies();
    Efficiencies probed = now;
    probed[kind] *= std::exp(kProbe);
    Slope slope;
    for (const Observation& observation : observations_) {
      const double seconds = observation.effort.seconds(now);
      const double change = std::log(observation.effort.seconds(probed) / seconds) / kProbe;
      slope.gradient += change * std::log(seconds / observation.seconds);
      slope.curvature += change * change;
    }
    return slope;
  }

  // One Gauss-Newton step along the common factor, and one along each efficiency.
  void sweep() {
    const Efficiencies now = efficiencies();
    double error = 0;
    for (const Observation& observation : observations_) {
      error += std::log(observation.effort.seconds(now) / observation.seconds);
    }
    common_ += std::clamp(error / static_cast<double>(observations_.size()), -kLongestMove, kLongestMove);

    const double stiffness = hardware_.is_fitted ? kFittedStiffness : kAssumedStiffness;
    for (size_t kind = 0; kind < kWorkKinds; ++kind) {
      const auto [gradient, curvature] = slope(kind);
      const double move = (gradient + stiffness * own_[kind]) / (curvature + stiffness);
      own_[kind] -= std::clamp(move, -kLongestMove, kLongestMove);
      if (hardware_.is_gpu) own_[kind] = std::min(own_[kind], -std::log(hardware_.usual[kind]) - common_);
    }
  }

 private:
  const Hardware& hardware_;
  std::span<const Observation> observations_;
  double common_ = 0;
  Efficiencies own_{};
};

}  // namespace

void calibrate(Hardware& hardware, std::span<const Observation> observations) {
  if (observations.empty()) return;
  const Hardware before = hardware;
  EfficiencyFit fit(before, observations);
  for (int sweep = 0; sweep < kFitSweeps; ++sweep) fit.sweep();

  hardware.usual = fit.efficiencies();
  for (size_t kind = 0; kind < kWorkKinds; ++kind) {
    const bool is_measured = fit.slope(kind).curvature >= kTellingCurvature;
    const double usual = hardware.usual[kind];
    hardware.worst[kind] = usual * (is_measured ? 1 / kFittedSpread : before.worst[kind] / before.usual[kind]);
    hardware.best[kind] = fit.capped(usual * (is_measured ? kFittedSpread : before.best[kind] / before.usual[kind]));
  }
  hardware.is_fitted = true;
  hardware.fitted_cells = static_cast<int>(observations.size());
}

}  // namespace millrace
