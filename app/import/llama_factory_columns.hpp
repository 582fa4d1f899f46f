#pragma once

#include "io/records/column_roles.hpp"

namespace lockstep {

/// The fields that LLaMA-Factory reads for an entry of dataset_info.json. Refuses an entry whose
/// records would be read otherwise here.
ColumnRoles roles_in_llama_factory(const nlohmann::json& entry, bool pretrains, bool masks_history);

}  // namespace lockstep
