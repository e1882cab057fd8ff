#include "backend/cuda/chain/chain.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/device_weight.h"
#include "backend/cuda/rows/row_ops.h"

namespace millrace::cuda {
namespace {

const DeviceWeight& weight_of(const Linear& op) { return static_cast<const DeviceWeight&>(*op.weight); }

}  // namespace

void Chain::gather(const std::function<void()>& enqueue) {
  is_gathering_ = true;
  try {
    enqueue();
  } catch (...) {
    is_gathering_ = false;
    links_.clear();
    weights_.clear();
    norm_ = {};
    throw;
  }
  is_gathering_ = false;
  run();
}

void Chain::add(const AddNorm& op) {
  if (norm_.out.data != nullptr) run();
  norm_ = op;
  if (!is_gathering_ || !can_chain(device_.target(), op)) run();
}

void Chain::add(const Linear& op) {
  if (norm_.out.data != nullptr && !can_chain(norm_, op)) run();
  const std::optional<ChainedWeight> weight = weight_of(op).chained(op.in.dtype);
  if (is_gathering_ && weight) {
    if (extend({norm_, op}, *weight)) return;
    run_links();
    if (extend({norm_, op}, *weight)) return;
  }
  run();
  weight_of(op).multiply(device_, op);
}

bool Chain::extend(const Link& link, const ChainedWeight& weight) {
  std::vector<Link> links = links_;
  std::vector<ChainedShape> shapes(links.size());
  std::ranges::transform(weights_, shapes.begin(), &ChainedWeight::shape);
  links.push_back(link);
  shapes.push_back(weight.shape());
  const std::optional<ChainPlan> plan = plan_chain(device_.target(), links, shapes);
  if (!plan) return false;
  plan_ = *plan;
  links_ = std::move(links);
  weights_.push_back(weight);
  norm_ = {};
  return true;
}

void Chain::run() {
  run_links();
  if (norm_.out.data != nullptr) add_norm(device_, std::exchange(norm_, {}));
}

void Chain::run_links() {
  const std::vector<Link> links = std::exchange(links_, {});
  const std::vector<ChainedWeight> weights = std::exchange(weights_, {});
  if (links.size() >= kFewestLinks)
    return run_chain(device_, plan_, links, weights, reinterpret_cast<uint32_t*>(barrier_.get()));
  for (const Link& link : links) {
    if (link.has_norm()) add_norm(device_, link.norm);
    weight_of(link.linear).multiply(device_, link.linear);
  }
}

}  // namespace millrace::cuda
