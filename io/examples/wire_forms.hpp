#pragma once

#include "io/examples/encoded_record.hpp"
#include "io/examples/wire.hpp"

// What travels between ranks. The bindings stop the build if a struct gains a member.
namespace lockstep {

void each_member(Example& example, auto& visit) {
  auto& [ids, labels, first_length, label, prompt_texts, is_given] = example;
  visit(ids, labels, first_length, label, prompt_texts, is_given);
}

void each_member(Prompt& prompt, auto& visit) {
  auto& [ids, text, reference, reference_ids] = prompt;
  visit(ids, text, reference, reference_ids);
}

void each_member(Remarks& remarks, auto& visit) {
  auto& [value, prompt_key, record] = remarks;
  visit(value, prompt_key, record);
}

void each_member(SeenFeedback& feedback, auto& visit) {
  auto& [kind, origin] = feedback;
  visit(kind, origin);
}

void each_member(EncodedRecord& record, auto& visit) {
  auto& [examples, label, was_cut, origin, left_out, spelled_token, feedback, is_prompt,
         prompt_was_cut, remarks] = record;
  visit(examples, label, was_cut, origin, left_out, spelled_token, feedback, is_prompt,
        prompt_was_cut, remarks);
}

void each_member(DatasetCounts& counts, auto& visit) {
  auto& [tokens, targets, longest_row, cut_rows, cut_prompts, rows_without_target,
         first_without_target, further_rows, left_out, is_estimated, prompts, first_left_out] =
      counts;
  visit(tokens, targets, longest_row, cut_rows, cut_prompts, rows_without_target,
        first_without_target, further_rows, left_out, is_estimated, prompts, first_left_out);
}

void each_member(SeenLabel& label, auto& visit) {
  auto& [name, origin] = label;
  visit(name, origin);
}

void each_member(SourceSummary& summary, auto& visit) {
  auto& [counts, fingerprint, labels, notes, feedback] = summary;
  visit(counts, fingerprint, labels, notes, feedback);
}

void each_member(SourceFile& file, auto& visit) {
  auto& [path, first_example] = file;
  visit(path, first_example);
}

}  // namespace lockstep
