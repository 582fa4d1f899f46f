#include "io/examples/dealt_chunks.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/examples/wire_forms.hpp"

namespace lockstep {
namespace {

/// Nodes can see different files under one name.
struct EncoderFingerprints {
  std::optional<std::uint64_t> vocabulary;
  std::optional<std::uint64_t> chat_template;

  static EncoderFingerprints of(const RecordEncoder& encoder, bool with_vocabulary,
                                bool with_template) {
    EncoderFingerprints found;
    if (with_vocabulary) found.vocabulary = encoder.text_encoder().vocabulary_fingerprint();
    if (with_template) {
      found.chat_template = hash_with(0, encoder.text_encoder().template_in_jinja());
    }
    return found;
  }
  bool operator==(const EncoderFingerprints&) const = default;
};

}  // namespace

template <class Result>
void DealtChunks<Result>::run(RecordChunks& chunks, const std::function<void()>& between_chunks) {
  const auto work_until_help_pays = [&]() -> std::string {
    while (wants_more_ && chunks.has_more()) {
      between_chunks();
      if (ranks_worth_using() > 1) return "help";
      const RecordChunk chunk = next(chunks);
      take(chunk, encode(chunk));
    }
    return "";
  };
  while (!ranks_.from_first(work_until_help_pays).empty()) share_round(chunks);
}

// A rank that helps must load the tokenizer first, so it should get work that takes much longer.
template <class Result>
Index DealtChunks<Result>::ranks_worth_using() const {
  constexpr double bytes_for_each_token_of_vocabulary = 256;
  if (progress_ == 0) return 1;
  const double worth =
      static_cast<double>(bytes_) / progress_ /
      (bytes_for_each_token_of_vocabulary * static_cast<double>(encoder_.rules().vocabulary));
  return static_cast<Index>(std::min<double>(ranks_.size(), worth));
}

template <class Result>
RecordChunk DealtChunks<Result>::next(RecordChunks& chunks) {
  RecordChunk chunk = chunks.next();
  std::vector<RawRecord> wanted;
  for (RawRecord& record : chunk.records) {
    if (!duties_.wants_record()) continue;
    for (const std::string& cell : record.cells) bytes_ += std::ssize(cell);
    wanted.push_back(std::move(record));
  }
  chunk.records = std::move(wanted);
  progress_ = chunks.progress();
  return chunk;
}

template <class Result>
std::vector<Result> DealtChunks<Result>::encode(const RecordChunk& chunk) {
  std::vector<Result> results(chunk.records.size());
  workers_.run(std::ssize(results),
               [&](Index i) { results[i] = duties_.encode(chunk.records[i]); });
  return results;
}

template <class Result>
void DealtChunks<Result>::take(const RecordChunk& chunk, std::vector<Result> results) {
  for (std::size_t i = 0; i < results.size(); ++i) {
    duties_.take(std::move(results[i]), chunk.records[i]);
  }
  if (chunk.fault) std::rethrow_exception(chunk.fault);
  wants_more_ = duties_.wants_more(progress_);
}

template <class Result>
void DealtChunks<Result>::share_round(RecordChunks& chunks) {
  if (!ranks_.is_first()) {
    ranks_.deal({}, [&](std::string task) { return work_on(std::move(task)); });
    return;
  }
  const Index count = ranks_worth_using();
  std::vector<RecordChunk> round{next(chunks)};
  std::vector<std::string> tasks{"its own chunk"};
  while (std::ssize(round) < count && chunks.has_more()) {
    tasks.push_back(round.emplace_back(next(chunks)).packed());
  }
  const std::vector<std::string> replies = ranks_.deal(std::move(tasks), [&](const std::string&) {
    take(round.front(), encode(round.front()));
    return std::string();
  });
  for (int rank = 1; rank < std::ssize(round) && wants_more_; ++rank) {
    take(round[rank], results_in(replies[rank], round[rank], rank));
  }
}

// A fault in the data waits, since one in an earlier chunk comes first.
template <class Result>
std::string DealtChunks<Result>::work_on(std::string task) {
  try {
    const std::vector<Result> results = encode(RecordChunk::unpacked(std::exchange(task, {})));
    return wire::pack(std::string(),
                      EncoderFingerprints::of(encoder_, encoder_.has_used_tokenizer(),
                                              encoder_.has_used_template()),
                      results);
  } catch (const InputError& error) {
    return wire::pack(fmt::format(": {}", error.what()));
  }
}

template <class Result>
std::vector<Result> DealtChunks<Result>::results_in(const std::string& reply,
                                                    const RecordChunk& chunk, int rank) {
  wire::Reader reader(reply);
  if (const auto fault = reader.next<std::string>(); !fault.empty()) {
    encode(chunk);  // If it fails here too, the rank is of no interest.
    throw InputError(fmt::format("on rank {}{}", rank, fault));
  }
  const auto used = reader.next<EncoderFingerprints>();
  if (used != EncoderFingerprints::of(encoder_, used.vocabulary.has_value(),
                                      used.chat_template.has_value())) {
    throw InputError(fmt::format(
        "on rank {}: the tokenizer or the chat template is not the same as on rank 0", rank));
  }
  has_used_template_ |= used.chat_template.has_value();
  return reader.next<std::vector<Result>>();
}

template class DealtChunks<EncodedRecord>;
template class DealtChunks<Prompt>;

}  // namespace lockstep
