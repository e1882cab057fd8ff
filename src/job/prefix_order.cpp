#include "job/prefix_order.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "io/digest.h"

namespace millrace {

std::vector<uint32_t> prefix_hashes(std::string_view text) {
  std::vector<uint32_t> hashes(std::min<size_t>(text.size() / kPrefixStepBytes, UINT16_MAX));
  uint64_t chain = 0;
  for (size_t step = 0; step < hashes.size(); ++step) {
    chain = checksum_of(text.substr(step * kPrefixStepBytes, kPrefixStepBytes), chain);
    hashes[step] = static_cast<uint32_t>(chain);
  }
  return hashes;
}

size_t PrefixOrder::add(std::span<const uint32_t> hashes, uint16_t urgency) {
  Node node{.parent = kNobody, .shared = 0, .urgency = urgency};
  for (const uint32_t hash : hashes) {
    const uint32_t owner = slot_for(hash).owner;
    if (owner == kNobody) break;
    node.parent = owner;
    ++node.shared;
  }
  const std::span<const uint32_t> fresh = hashes.subspan(node.shared);
  const size_t kept = used_slots_ < exact_hashes_ ? fresh.size() : std::min<size_t>(fresh.size(), 2);
  for (const uint32_t hash : fresh.first(kept)) insert(hash, static_cast<uint32_t>(nodes_.size()));
  nodes_.push_back(node);
  return node.shared;
}

std::vector<uint32_t> PrefixOrder::finish() && {
  slots_ = std::vector<Slot>();
  const auto count = static_cast<uint32_t>(nodes_.size());
  std::vector<uint32_t> sizes(count, 1);  // Of each subtree.
  for (uint32_t i = count; i-- > 0;) {
    if (nodes_[i].parent == kNobody) continue;
    sizes[nodes_[i].parent] += sizes[i];
    nodes_[nodes_[i].parent].urgency = std::max(nodes_[nodes_[i].parent].urgency, nodes_[i].urgency);
  }

  // Children that share most with their parent come first, while its pages are sure to be in the cache.
  std::vector<uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](uint32_t i) { return std::tuple(-nodes_[i].shared, -nodes_[i].urgency, i); });
  std::vector<uint32_t> places(count);      // At first relative to the parent's.
  std::vector<uint32_t> filled(count + 1);  // For each parent, and last for the roots.
  for (const uint32_t i : order) {
    uint32_t& taken = filled[std::min(nodes_[i].parent, count)];
    places[i] = std::exchange(taken, taken + sizes[i]);
  }
  for (uint32_t i = 0; i < count; ++i) {
    if (nodes_[i].parent != kNobody) places[i] += places[nodes_[i].parent] + 1;
    order[places[i]] = i;
  }
  return order;
}

PrefixOrder::Slot& PrefixOrder::slot_for(uint32_t hash) {
  const size_t mask = slots_.size() - 1;
  size_t index = hash & mask;
  while (slots_[index].owner != kNobody && slots_[index].hash != hash) index = (index + 1) & mask;
  return slots_[index];
}

void PrefixOrder::insert(uint32_t hash, uint32_t owner) {
  if (4 * used_slots_ >= 3 * slots_.size()) {
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    for (const Slot& slot : old) {
      if (slot.owner != kNobody) slot_for(slot.hash) = slot;
    }
  }
  Slot& slot = slot_for(hash);
  if (slot.owner != kNobody) return;
  slot = {hash, owner};
  ++used_slots_;
}

}  // namespace millrace
