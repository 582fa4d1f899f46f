#pragma once

#include <exception>
#include <vector>

#include "io/examples/record_encoder.hpp"

namespace lockstep {

/// Consecutive records: enough to keep threads busy, and few enough to hold.
struct RecordChunk {
  std::vector<RawRecord> records;
  /// What ended the reading after them. It waits, so that the first fault of a file is reported.
  std::exception_ptr fault;

  /// The records, for another rank.
  std::string packed() const;
  static RecordChunk unpacked(std::string_view bytes);
};

/// Cuts the records of several files into chunks, in the same way on every layout.
class RecordChunks {
 public:
  RecordChunks(std::vector<Path> files, RecordFormat format, Purpose purpose);

  bool has_more() const { return file_ < files_.size(); }
  RecordChunk next();
  /// The share of the files' bytes that has been read. It is 1 only at the end.
  double progress() const;
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  std::optional<RawRecord> next_record();
  void note_fields(const RawRecord& first);
  void note_fields_for_rewards(const Fields& given, const Path& file);

  std::vector<Path> files_;
  RecordFormat format_;
  Purpose purpose_;
  std::vector<Index> bytes_before_{0};  ///< By file, and in all.
  std::size_t file_ = 0;
  std::unique_ptr<RecordSource> source_;
  Index records_ = 0;                         ///< Of the current file.
  std::shared_ptr<const ColumnRoles> roles_;  ///< Likewise.
  std::string fields_;
  std::vector<std::string> notes_;
};

}  // namespace lockstep
