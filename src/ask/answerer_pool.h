// Several answerers with one model as one. A row goes where its prefix was last seen, or else to the least busy.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ask/answerer.h"

namespace millrace {

struct PoolMember {
  std::string name;  // For messages.
  std::shared_ptr<Answerer> answerer;
};

// When a member fails, the others do its rows again. The pool fails with its last member.
std::unique_ptr<Answerer> make_answerer_pool(std::vector<PoolMember> members);

}  // namespace millrace
