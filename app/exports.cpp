#include "app/exports.hpp"

namespace lockstep {

void copy_weights(CheckpointReader& checkpoint, ModelExport& model,
                  const std::function<void()>& now_and_then) {
  // A value that the export refuses may come from damage, which is then the better explanation.
  std::exception_ptr refusal;
  checkpoint.scan(master_state, [&](const TensorSpec& tensor, std::span<const float> values) {
    now_and_then();
    try {
      if (!refusal) model.append(tensor, values);
    } catch (const Error& error) {
      if (error.code() != ExitCode::diverged) throw;
      refusal = std::current_exception();
    }
  });
  if (refusal) std::rethrow_exception(refusal);
}

}  // namespace lockstep
