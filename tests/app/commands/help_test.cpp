#include "app/commands/help.hpp"

#include <sstream>

#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

using testing::Not;

TEST(Help, HasAnExampleThatItsCommandTakes) {
  for (const CommandSpec& command : all_commands()) {
    const std::string text = help_text(&command);
    const std::size_t start = text.find("lockstep ", text.find("Example:"));
    std::istringstream example(text.substr(start, text.find("\n\n", start) - start));
    std::string word;
    example >> word >> word;
    EXPECT_EQ(word, command.name());
    while (example >> word) {
      if (!word.starts_with("--")) continue;
      EXPECT_THAT(text, HasSubstr("\n  " + word + " ")) << command.name();
    }
  }
}

TEST(Help, ShowsEveryOptionForSomeCommand) {
  std::string all;
  for (const CommandSpec& command : all_commands()) all += help_text(&command);
  for (const Option& option : all_options())
    EXPECT_THAT(all, HasSubstr("\n  --" + option.name + " "));
}

TEST(Help, PutsCommonOptionsFirstAndLeavesOutThoseOfOtherCommands) {
  const std::string train = help_text(find_command("train"));
  EXPECT_LT(train.find("\n  --lr X"), train.find("\nModel:"));
  EXPECT_LT(train.find("\nOptimizer:"), train.find("\n  --beta1 "));
  EXPECT_THAT(help_text(find_command("train"), true),
              AllOf(HasSubstr("\n  --lr X"), Not(HasSubstr("--beta1"))));
  for (const char* name : {"eval", "generate", "prepare"})
    EXPECT_THAT(help_text(find_command(name)), Not(HasSubstr("--warmup-steps")));
}

}  // namespace
}  // namespace lockstep::test
