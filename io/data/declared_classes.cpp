#include "io/data/declared_classes.hpp"

#include <fmt/core.h>

#include "io/examples/prepared_format.hpp"
#include "io/examples/token_files.hpp"
#include "io/records/class_columns.hpp"
#include "io/sources/data_file_names.hpp"
#include "model/core/errors.hpp"

namespace lockstep {

std::vector<std::string> declared_classes(const std::vector<Path>& files,
                                          const RecordFormat& format) {
  std::vector<std::string> classes;
  if (format.encoding.follows_first_release) return classes;
  Path declaring;
  for (const Path& file : files) {
    std::vector<std::string> own =
        is_hdf5_file(file) ? PreparedHeader::read(file).class_names : classes_of_file(file, format);
    if (own.empty() || own == classes) continue;
    if (!classes.empty()) {
      throw InputError(fmt::format("{} numbers its classes as {:.300}, but {} as {:.300}",
                                   declaring.string(), some_of(classes), file.string(),
                                   some_of(own)));
    }
    classes = std::move(own);
    declaring = file;
  }
  return classes;
}

}  // namespace lockstep
