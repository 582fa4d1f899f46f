#pragma once

#include "app/inputs/inputs.hpp"
#include "io/checkpoint/manifest.hpp"
#include "io/weights/model_folder.hpp"

/// The files beside exported weights, which must describe the model as it was trained.
namespace lockstep {

/// Whether transformers would score another token of some rows than the run did.
bool scores_padding(const Inputs& inputs);

/// What a run's checkpoints hold besides its state, and so all that an export needs besides that.
SmallFiles companions_of(const Inputs& inputs, DType dtype);

/// For a whole model with the tables of the inputs, which their adapter may have untied.
Json config_without_adapter(const Inputs& inputs);

/// Those of the whole model that the inputs' adapter is merged into.
SmallFiles merged_companions(const Inputs& inputs, DType dtype);

/// Lockstep 0.1 stored the source's files as they were. This makes up for that as far as the
/// recipe tells what was trained. It needs a `scratch` folder that does not exist yet.
void upgrade_companions(SmallFiles& files, const Manifest& manifest, const Path& scratch);

}  // namespace lockstep
