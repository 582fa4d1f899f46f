#pragma once

#include <string>
#include <vector>

#include "io/system/file.hpp"

namespace lockstep {

/// What a record of a plain text file is. To name one makes files of any ending data.
enum class TextUnit { by_ending, line, paragraph, file };

/// It decides which split of a data set is meant, if the name does not say.
enum class DataUse { training, evaluation };

/// What one name after `--data` or `--eval-data` stands for.
struct DataEntry {
  std::string name;
  std::vector<Path> files;         ///< None if it is a file that is left out.
  std::vector<std::string> notes;  ///< They list what is left out.
};

}  // namespace lockstep
