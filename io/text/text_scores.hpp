#pragma once

#include <string_view>

namespace lockstep {

/// The F-measure of the longest common subsequence of words, from 0 to 1; 0 if either text has
/// none. Case and punctuation do not count. On English this is the `rougeL` of Google's rouge-score
/// without stemming. Words of other alphabets count too, and in Chinese, Japanese, Korean, Thai and
/// their neighbours each character is a word.
double rouge_l(std::string_view reference, std::string_view answer);

/// Equal but for white space at the ends and the composition of accents.
bool matches_exactly(std::string_view reference, std::string_view answer);

}  // namespace lockstep
