#pragma once

#include "app/import/translation.hpp"

namespace lockstep {

enum class FactoryStage { sft, pt, dpo, kto, rm };

inline bool learns_from_feedback(FactoryStage stage) {
  return stage != FactoryStage::sft && stage != FactoryStage::pt;
}

FactoryStage read_factory_stage(ForeignSettings& from);
/// Its task, its loss and its reference. The model and any adapter are translated already.
void translate_factory_stage(ForeignSettings& from, FactoryStage stage, Translation& to);
void translate_llama_factory_data(ForeignSettings& from, FactoryStage stage, Translation& to);

}  // namespace lockstep
