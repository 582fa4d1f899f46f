#pragma once

#include <functional>

#include "io/examples/reading_ranks.hpp"
#include "io/examples/record_chunks.hpp"
#include "model/core/team.hpp"

namespace lockstep {

/// Turns records into a `Result` each, on the threads of several ranks. The first rank alone reads
/// the files, and deals their chunks out. It takes the results, and meets the faults, in the order
/// of the records.
template <class Result>
class DealtChunks {
 public:
  struct Duties {
    /// On any rank and thread.
    std::function<Result(const RawRecord&)> encode;
    /// On the first rank, like the next two.
    std::function<void(Result, const RawRecord&)> take;
    std::function<bool()> wants_record = [] { return true; };
    /// After each chunk, with the share of the files that has been read.
    std::function<bool(double)> wants_more = [](double /*progress*/) { return true; };
  };

  DealtChunks(const RecordEncoder& encoder, const ReadingRanks& ranks, int threads, Duties duties)
      : encoder_(encoder), ranks_(ranks), workers_(threads), duties_(std::move(duties)) {}

  /// On all ranks. Only the first touches `chunks`, or calls `between_chunks`.
  void run(RecordChunks& chunks, const std::function<void()>& between_chunks);
  /// Whether another rank did, as the first rank knows.
  bool has_used_template() const { return has_used_template_; }

 private:
  std::vector<Result> encode(const RecordChunk& chunk);
  void take(const RecordChunk& chunk, std::vector<Result> results);
  RecordChunk next(RecordChunks& chunks);
  Index ranks_worth_using() const;
  void share_round(RecordChunks& chunks);
  std::string work_on(std::string task);
  std::vector<Result> results_in(const std::string& reply, const RecordChunk& chunk, int rank);

  const RecordEncoder& encoder_;
  const ReadingRanks& ranks_;
  Team workers_;
  Duties duties_;
  Index bytes_ = 0;  ///< Of the records so far.
  double progress_ = 0;
  bool wants_more_ = true;
  bool has_used_template_ = false;
};

}  // namespace lockstep
