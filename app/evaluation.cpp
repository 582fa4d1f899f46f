#include "app/evaluation.hpp"

#include <numeric>

namespace lockstep {

nlohmann::ordered_json evaluate(Job& job, const Dataset& data, const Occasion& occasion) {
  const Index micro_batch = job.inputs().recipe.micro_batch;
  const Index rows_at_once = micro_batch * evaluation_round(job.world().size());
  double loss = 0;
  for (Index first = 0; first < data.rows(); first += rows_at_once) {
    occasion.between_rounds();
    std::vector<Index> rows(std::min(rows_at_once, data.rows() - first));
    std::iota(rows.begin(), rows.end(), first);
    // One running sum in the order of the rows, wherever the rounds happen to be cut.
    for (const double sum : job.engine().evaluate(data.micro_batches(rows, micro_batch))) {
      loss += sum;
    }
  }
  if (!std::isfinite(loss))
    throw AgreedError("the evaluation loss is not finite", ExitCode::diverged);
  const Index targets = data.counts().targets;
  return {{"loss", loss / static_cast<double>(targets)},
          {"targets", targets},
          {"examples", data.rows()}};
}

std::vector<std::string> evaluation_metrics(const Job& /*job*/) { return {"loss"}; }

}  // namespace lockstep
