// As much of an engine as it takes to make requests for it, which a job can also have before any weights are loaded.
#pragma once

#include <memory>
#include <utility>

#include "engine/engine.h"

namespace millrace {

class EngineView {
 public:
  EngineView(const Engine& engine) : EngineView(engine.options(), engine.info(), engine.text()) {}
  EngineView(EngineOptions options, EngineInfo info, std::shared_ptr<const TextModel> text)
      : options_(std::move(options)), info_(std::move(info)), text_(std::move(text)) {}

  const EngineOptions& options() const { return options_; }
  const EngineInfo& info() const { return info_; }
  const std::shared_ptr<const TextModel>& text() const { return text_; }

 private:
  EngineOptions options_;
  EngineInfo info_;
  std::shared_ptr<const TextModel> text_;
};

}  // namespace millrace
