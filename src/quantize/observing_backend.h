// A host back end that shows each multiply to an observer before it runs.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "backend/forwarding_backend.h"

namespace millrace {

// The inner back end must finish each op before it returns, so that the observer can read the input.
class ObservingBackend final : public ForwardingBackend {
 public:
  ObservingBackend(std::unique_ptr<Backend> inner, std::function<void(const Linear&)> observe)
      : ForwardingBackend(std::move(inner)), observe_(std::move(observe)) {}

  void linear(const Linear& op) override {
    observe_(op);
    ForwardingBackend::linear(op);
  }

 private:
  std::function<void(const Linear&)> observe_;
};

}  // namespace millrace
