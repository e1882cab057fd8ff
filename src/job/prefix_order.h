// Orders prompts so that those with a common start are neighbours, in one pass and without keeping their text.
//
// A prompt is a chain of hashes, one for each longer prefix. A table maps a hash to the first prompt that had it, and
// a new prompt becomes the child of the one with which it shares most. The order is a walk of that tree. A collision
// can cost some reuse, and nothing else.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace millrace {

inline constexpr size_t kPrefixStepBytes = 64;  // About one page of the KV cache.

std::vector<uint32_t> prefix_hashes(std::string_view text);

class PrefixOrder {
 public:
  // Once `exact_hashes` are held, a prompt adds only its first two new ones. That bounds the table by the number of
  // prompts, and a long common prefix is still learnt, two steps with each prompt that has it.
  explicit PrefixOrder(size_t exact_hashes = size_t{1} << 20) : exact_hashes_(exact_hashes), slots_(1024) {}

  // Among groups that share equally much, those that hold the highest `urgency` come first; otherwise they keep their
  // order. Returns the number of hashes that the prompt shares with an earlier one.
  size_t add(std::span<const uint32_t> hashes, uint16_t urgency);

  // The prompts, by the numbers of their calls of `add`.
  std::vector<uint32_t> finish() &&;

 private:
  static constexpr uint32_t kNobody = UINT32_MAX;

  struct Slot {
    uint32_t hash = 0;
    uint32_t owner = kNobody;
  };

  struct Node {
    uint32_t parent;
    uint16_t shared;  // With the parent.
    uint16_t urgency;
  };

  Slot& slot_for(uint32_t hash);
  void insert(uint32_t hash, uint32_t owner);

  size_t exact_hashes_;
  std::vector<Slot> slots_;  // Open addressing: a node for each hash would take five times the memory.
  size_t used_slots_ = 0;
  std::vector<Node> nodes_;  // A parent comes before its children.
};

}  // namespace millrace
