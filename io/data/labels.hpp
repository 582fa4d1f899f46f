#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "io/examples/example_source.hpp"

namespace lockstep {

/// The distinct names in order: by value if all are whole numbers.
std::vector<std::string> sorted_labels(const std::vector<SeenLabel>& seen);

/// Refuses a label such as "n/a", or a word among numbers, which would become a class of its own.
void refuse_stray_labels(const std::vector<SeenLabel>& seen);

/// Refuses a single negative number, such as -1, which marks rows with no label. Two classes may be
/// -1 and 1, though.
void refuse_unlabelled_mark(const std::vector<SeenLabel>& seen);

/// Refuses a label that looks like another in a different case or spelling. `count_rows` gives the
/// rows of each of the `sorted_labels`, and is called only if it takes that to tell.
void refuse_misspelt_labels(const std::vector<SeenLabel>& seen,
                            const std::function<std::vector<Index>()>& count_rows);

/// Its place among `names`. Letter case and the kind of gap between words count only if they must.
std::optional<Token> find_class(const std::string& name, const std::vector<std::string>& names);

/// The same, but refuses a label with no place. A number stands for its name among `declared`, or
/// else, where no name is a number, for its own place.
Token class_of(const SeenLabel& label, const std::vector<std::string>& names,
               const std::vector<std::string>& declared = {});

}  // namespace lockstep
