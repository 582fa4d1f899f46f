#include "model/shared_prefixes.hpp"

namespace lockstep {
namespace {

Index tokens_like_those_before(const MicroBatch& batch, std::size_t row) {
  const std::int32_t start = batch.row_starts[row];
  const auto target = std::ranges::lower_bound(batch.target_positions, start);
  const std::int32_t last = batch.row_starts[row + 1] - 1;
  const std::int32_t end = target == batch.target_positions.end() ? last : std::min(last, *target);
  const auto tokens = batch.tokens.begin();
  return std::mismatch(tokens + start, tokens + end, tokens + batch.row_starts[row - 1],
                       tokens + start)
             .first -
         (tokens + start);
}

}  // namespace

SharedPrefixes SharedPrefixes::of(const MicroBatch& batch,
                                  const std::function<bool(Index, Index)>& are_alike) {
  const std::vector<std::int32_t>& starts = batch.row_starts;
  SharedPrefixes shared;
  for (std::size_t row = 0; row + 1 < starts.size(); ++row) {
    const bool may_share =
        row > 0 && are_alike(starts[row] - starts[row - 1], starts[row + 1] - starts[row]);
    const Index repeated = may_share ? tokens_like_those_before(batch, row) : 0;
    for (Index i = 0; i < repeated; ++i)
      shared.sources.push_back(shared.sources[starts[row - 1] + i]);
    for (Index place = starts[row] + repeated; place < starts[row + 1]; ++place) {
      shared.sources.push_back(static_cast<std::int32_t>(shared.places.size()));
      shared.places.push_back(static_cast<std::int32_t>(place));
    }
    shared.row_starts.push_back(static_cast<std::int32_t>(shared.places.size()));
  }
  return shared;
}

}  // namespace lockstep
