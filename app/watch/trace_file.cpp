#include "app/watch/trace_file.hpp"

#include <fmt/core.h>

#include <map>

#include "app/terminal/console.hpp"

namespace lockstep {
namespace {

std::string trace_label(const char* what, int rank, int thread, const std::string& name) {
  const Json event{
      {"ph", "M"}, {"name", what}, {"pid", rank}, {"tid", thread}, {"args", {{"name", name}}}};
  return event.dump() + ",\n";
}

/// Viewers take ids of 0 for the system's own, so these count from 1.
std::string trace_events(const Job& job) {
  const int process = job.world().rank() + 1;
  std::string text;
  std::map<int, const Span*> longest;
  const std::vector<Span> spans = finish_timeline();
  for (const Span& span : spans) {
    const int thread = process * 1000 + span.thread;
    Json event{{"ph", "X"},      {"name", span.name}, {"cat", span.kind},
               {"pid", process}, {"tid", thread},     {"ts", std::llround(span.start * 1e6)}};
    event["dur"] = std::llround((span.start + span.seconds) * 1e6) - event["ts"].get<Index>();
    if (span.kind == std::string_view("waiting")) event["name"] = std::string("wait: ") + span.name;
    if (span.number >= 0) event["args"]["number"] = span.number;
    text += event.dump() + ",\n";
    const Span*& of_thread = longest[thread];
    if (of_thread == nullptr || span.seconds > of_thread->seconds) of_thread = &span;
  }
  for (const auto& [thread, span] : longest) {
    text += trace_label("thread_name", process, thread, span->kind);
  }
  return text;
}

}  // namespace

void start_trace(const Job& job) {
  job.world().any(false);
  start_timeline();
}

void write_trace(const Job& job, const Path& file) {
  const std::vector<std::string> by_rank = job.world().gather(trace_events(job));
  job.world().together([&] {
    if (!job.leads()) return;
    std::string text = "{\"traceEvents\":[\n";
    for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
      text +=
          by_rank[rank] + trace_label("process_name", rank + 1, 0, job.hosts().describe({rank}));
    }
    text.resize(text.size() - 2);
    replace_file(file, text + "\n]}\n");
    say(fmt::format("wrote {}, which Perfetto opens", file.string()));
  });
}

}  // namespace lockstep
