// A request as the step thread sees it: it owns sequences, asks for what it needs of their outputs, and acts on the
// answers. There is one kind of task for each kind of request.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/delivery.h"
#include "engine/readout.h"
#include "scheduler/scheduler.h"

namespace millrace {

class Task;

inline constexpr SequenceId kNoSequence = -1;
inline constexpr int kAllChoices = -1;

// What all tasks work with.
struct TaskContext {
  struct Owner {
    Task* task = nullptr;
    int part = 0;
  };

  Scheduler& scheduler;
  Readout& readout;
  std::vector<Owner> owners;  // By sequence.
  std::vector<Update> updates;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  bool has_spoiled_pages = false;  // Some output was not finite since the last step was planned.
};

// One sequence's outputs in a step: `count` rows, for the positions that end at `end`.
struct OutputRows {
  int part = 0;  // Which of the task's sequences it is.
  int first = 0;
  int count = 0;
  int end = 0;
};

class Task : public std::enable_shared_from_this<Task> {
 public:
  Task(TaskContext& context, std::shared_ptr<Recipient> recipient, Request& request);
  virtual ~Task() = default;

  RequestId id() const { return recipient_->id; }
  bool is_done() const { return open_choices_ == 0; }

  virtual void start() = 0;

  // For each step in which a part has outputs: `ask` once every earlier step is committed, so that all tokens are
  // known, and `commit` once the answers are in. Neither is called for a task that is done.
  virtual void ask(const OutputRows& rows) = 0;
  virtual void commit(int part) = 0;

  virtual void cancel(int choice) = 0;  // Or kAllChoices.

  virtual int second_text() const { return 0; }  // As in BatchSequence.

 protected:
  Scheduler& scheduler() const { return context_.scheduler; }
  Readout& readout() const { return context_.readout; }
  Recipient& recipient() const { return *recipient_; }
  int prompt_length() const { return prompt_length_; }

  // The first sequence, to be completed and given to `add_sequence`. Until then it holds the prompt.
  SequenceSpec& prompt() { return prompt_; }
  SequenceId add_sequence(int part);
  SequenceId fork_sequence(SequenceId parent, int first_output, int part);
  void remove_sequence(SequenceId& id);  // Which may be kNoSequence, and is afterwards.

  // Notes how much of the prompt was cached. Only the first call counts.
  void count_prompt(SequenceId id);

  Update& post(int choice);
  Event& post_end(int choice, FinishReason finish);  // An error is the one for outputs that are not finite.

 private:
  SequenceId own(SequenceId id, int part);

  TaskContext& context_;
  std::shared_ptr<Recipient> recipient_;
  SequenceSpec prompt_;
  std::unique_ptr<Event> first_end_ = std::make_unique<Event>();  // So that the step thread need not allocate it.
  int prompt_length_;
  int open_choices_;
  bool prompt_counted_ = false;
};

}  // namespace millrace
