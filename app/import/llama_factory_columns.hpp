#pragma once

#include "app/import/llama_factory_stage.hpp"
#include "io/records/column_roles.hpp"

namespace lockstep {

/// The fields that LLaMA-Factory reads for an entry of dataset_info.json. Refuses an entry whose
/// records would be read otherwise here.
ColumnRoles roles_in_llama_factory(const nlohmann::json& entry, FactoryStage stage,
                                   bool masks_history);

}  // namespace lockstep
