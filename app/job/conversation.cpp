#include "app/job/conversation.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "app/job/answers.hpp"
#include "app/terminal/answer_text.hpp"
#include "app/terminal/console.hpp"
#include "app/terminal/typed_turns.hpp"
#include "io/examples/wire.hpp"

namespace lockstep {
namespace {

/// Thrown on all ranks.
class StoppedAnswer : public std::exception {};

/// The history, the input and the output are rank 0's. The others learn only each prompt's ids.
class Conversation {
 public:
  explicit Conversation(Job& job)
      : world_(job.world()),
        inputs_(job.inputs()),
        prompt_set_(inputs_.prompt_set.value()),
        generator_(world_, job.engine(), inputs_.model, prompt_set_.settings),
        has_terminal_(job.leads() && is_terminal(STDIN_FILENO)),
        input_(has_terminal_) {}

  void run() {
    if (has_terminal_) say(instructions);
    invite();
    for (Index number = 0; await_prompt(); ++number) {
      try {
        answer(number);
      } catch (const StoppedAnswer&) {
        if (has_terminal_) print_mark("\n");
        if (has_terminal_) say("stopped; that message and its answer are forgotten");
      }
      invite();
    }
    if (has_terminal_) print_mark("\n");
  }

 private:
  static constexpr const char* instructions =
      "type a message; /clear forgets the earlier ones, and /exit or Ctrl-D ends";

  /// On the answers' own stream where it can be, since mpirun keeps no order between the two.
  static void print_mark(const char* mark) {
    std::FILE* stream = prints_for_people() ? stdout : stderr;
    std::fputs(mark, stream);
    std::fflush(stream);
  }
  void invite() const {
    if (has_terminal_) print_mark("> ");
  }

  Prompt prompt_for(const std::string& question) const {
    Chat chat = history_;
    chat.turns.push_back({"user", question});
    Prompt prompt = prompt_set_.ask(std::move(chat), inputs_.recipe, inputs_.model.vocabulary);
    if (std::ssize(prompt.ids) < prompt_set_.settings.max_length) return prompt;
    throw InputError(fmt::format(
        "with this message the chat has {} tokens, which leaves no room for an answer within "
        "--seq-len {}; {}",
        prompt.ids.size(), prompt_set_.settings.max_length,
        history_.turns.empty() ? "shorten it, or raise that" : "/clear starts a new chat"));
  }

  void listen() {
    try {
      const std::optional<std::string> turn = input_.next();
      if (!turn) return;
      const std::string_view word = trimmed(*turn);
      has_quit_ = word == "/exit";
      if (word == "/clear") {
        history_.turns.clear();
      } else if (word == "/help") {
        say(instructions);
      } else {
        if (!has_quit_) prompt_ = prompt_for(*turn);
        return;
      }
    } catch (const InputError& error) {
      if (!has_terminal_) throw;
      say(error.what());
    }
    invite();
  }

  /// False at the end. The ranks meet a few times a second, so no wait is long enough for a hang.
  bool await_prompt() {
    for (prompt_ = {}; prompt_.ids.empty();) {
      std::exception_ptr refusal;
      try {
        if (world_.rank() == 0) listen();
      } catch (const InputError&) {
        refusal = std::current_exception();
      }
      world_.wait_patiently_for_all();
      world_.together([&] {
        if (refusal) std::rethrow_exception(refusal);
      });
      bool ends =
          TypedTurns::take_interrupt() || has_quit_ || (prompt_.ids.empty() && input_.has_ended());
      wire::unpack(world_.broadcast(wire::pack(ends, prompt_.ids), 0), ends, prompt_.ids);
      if (ends) return false;
    }
    return true;
  }

  void answer(Index number) {
    GrowingAnswer growing;
    const auto show = [&](std::span<const SampledAnswer> answers) {
      if (prints_for_people() && !answers.front().is_complete)
        growing.show(prompt_set_.encoder.value().decode(answers.front().tokens, true));
    };
    const auto stop_if_asked = [&] {
      if (world_.any(TypedTurns::take_interrupt())) throw StoppedAnswer();
    };
    const Continuation made =
        generator_.run_round({&prompt_.ids, 1}, number, stop_if_asked, show).front();
    world_.together([&] {
      if (world_.rank() != 0) return;
      const nlohmann::ordered_json line = answer_line(prompt_set_, prompt_, made);
      history_.turns.push_back({"user", prompt_.text});
      history_.turns.push_back({"assistant", line.at("answer")});
      if (prints_for_people()) growing.finish(line.at("answer"));
      if (!(prints_for_people() ? print_unended("\n") : print_line(line.dump())))
        throw Error("cannot write to standard output");
      if (prints_for_people()) mention_cut(line, inputs_.recipe);
    });
  }

  const Communicator& world_;
  const Inputs& inputs_;
  const PromptSet& prompt_set_;
  Generator generator_;
  bool has_terminal_;
  bool has_quit_ = false;
  TypedTurns input_;
  Chat history_{.turns = {}, .needs_template = true};
  Prompt prompt_;
};

}  // namespace

void converse(Job& job) { Conversation(job).run(); }

}  // namespace lockstep
