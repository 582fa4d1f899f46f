#include "app/inputs/data_description.hpp"

#include <fmt/core.h>

#include "app/terminal/console.hpp"
#include "io/data/held_out.hpp"

namespace lockstep {

void describe_files(const Recipe& recipe) {
  for (const std::string& note : recipe.file_notes) say(note);
}

void describe_mixture(const Dataset& train, const DataPosition& end) {
  for (Index source = 0; source < std::ssize(end.drawn); ++source) {
    const Dataset::Section& own = train.sections()[source];
    say(fmt::format(
        "mixture: {} has {} rows and a share of {:.4g}%; the run draws {}, in {:.4g} "
        "passes",
        own.path.string(), own.rows, 100 * train.mixture()->share(source), end.drawn[source],
        static_cast<double>(end.drawn[source]) / static_cast<double>(own.rows)));
  }
}

void describe_mixture(const Dataset& train, Recipe recipe) {
  if (!train.mixture()) return;
  recipe.resolve_length(train.rows());
  const DataOrder order = train.order(recipe.global_batch, recipe.shuffle, recipe.seed);
  describe_mixture(train, order.position_after(recipe.steps));
}

void describe_overlap(const Dataset& train, const Dataset& eval, const Recipe& recipe) {
  if (!is_searched_whole(train) || !is_searched_whole(eval)) {
    say(
        fmt::format("evaluation data: token files of over {} tokens in all are not searched for "
                    "rows that are both trained and evaluated on",
                    most_searched_tokens));
  }
  // Such a split has searched the same examples, and has left no equal ones on different sides.
  if (recipe.eval_fraction > 0 && !recipe.format.encoding.follows_first_release) return;
  const Overlap overlap = Overlap::of(eval, train);
  if (overlap.examples == 0) return;
  const bool compares_prompts = eval.remarks(0).has_value();
  say(fmt::format(
      "warning: {} of the {} evaluation examples {} also trained on; the first is {}, {} {}",
      overlap.examples, eval.examples(), compares_prompts ? "have a prompt that is" : "are",
      eval.origin(overlap.first), compares_prompts ? "like" : "which equals",
      train.origin(overlap.first_in_training)));
}

}  // namespace lockstep
