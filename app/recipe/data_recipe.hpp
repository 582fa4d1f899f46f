#pragma once

#include <vector>

#include "app/options/options.hpp"
#include "io/data/data_paths.hpp"
#include "io/records/record_format.hpp"
#include "io/system/file.hpp"
#include "model/core/batch.hpp"

namespace lockstep {

class ReadingRanks;

/// The part of a recipe that says which rows there are.
struct DataRecipe {
  std::vector<Path> data;
  std::vector<Path> eval_data;
  double eval_fraction = 0;
  /// Of the `sources`, as `Mixture::whole_weights`. Both are empty unless the data is a mixture.
  std::vector<Index> data_weights;
  std::vector<DataEntry> sources;       ///< Their files, end to end, are `data`.
  std::vector<std::string> eval_names;  ///< Beside a mixture: the entries of `--eval-data`.
  std::vector<std::string> file_notes;  ///< Which files are left out, and why.
  RecordFormat format;
  std::vector<std::string> labels;   ///< As `--labels` gives them.
  bool has_recorded_labels = false;  ///< The run that goes on has them in this order.
  Index seq_len = 0;                 ///< 0 until it is resolved from the model.
  Index max_prompt_len = 0;          ///< 0 is no limit.
  bool cuts_both = false;
  bool pack = false;
  bool closes_chats = false;   ///< With the model's end token, where they need it.
  bool needs_closing = false;  ///< Resolved from the data.
  /// Or else the rows are only scored or answered: the held-out ones, with `eval_fraction`.
  bool trains = true;
  int reading_threads = 1;                      ///< It decides nothing, and is not written.
  const ReadingRanks* reading_ranks = nullptr;  ///< Likewise. Null is this rank alone.

  void declare_data(OptionList& list);
  void settle_data(const Options& options, Command command, Task task, bool samples);

 private:
  void settle_files(const Options& options, Command command);
};

}  // namespace lockstep
