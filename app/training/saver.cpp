#include "app/training/saver.hpp"

#include <fmt/core.h>

#include "io/system/folder_lock.hpp"
#include "parallel/engine/trained_tensors.hpp"

namespace lockstep {
namespace {

std::string failure_to_save(Index step, const std::exception& error) {
  return fmt::format("the checkpoint of step {} failed: {}", step, error.what());
}

std::vector<Index> stored_numbers(const std::vector<TensorSpec>& tensors) {
  std::vector<Index> numbers;
  numbers.reserve(tensors.size());
  Index next = 0;
  for (const TensorSpec& tensor : tensors) numbers.push_back(tensor.frozen ? -1 : next++);
  return numbers;
}

}  // namespace

Saver::Saver(const Communicator& world, Engine& engine, Setup setup)
    : world_(world),
      engine_(engine),
      stored_numbers_(stored_numbers(setup.manifest.tensors)),
      job_(world.broadcast(random_token(), 0)) {
  setup.manifest.tensors = trained_tensors(std::move(setup.manifest.tensors));
  setup.manifest.set_states(std::bind_front(&Optimization::states_of, &engine.optimization()));
  setup_ = std::make_shared<Setup>(std::move(setup));
}

void Saver::start(const Progress& progress, bool is_suspect) {
  if (writing_) throw std::logic_error("a save was started before the last was written");
  std::vector<StoredPiece> pieces;
  Index bytes = 0;
  for (const Piece& piece : engine_.saves().saved_pieces()) {
    pieces.push_back({stored_numbers_[piece.tensor], piece.first, piece.count});
    const TensorSpec& tensor = setup_->manifest.tensors[stored_numbers_[piece.tensor]];
    for (const State& state : engine_.optimization().states_of(tensor))
      bytes += state.bytes_of(piece.count);
  }
  const auto writer =
      std::make_shared<ShardWriter>(setup_->checkpoints.partial(progress.step, job_), world_.rank(),
                                    setup_->manifest, std::move(pieces));
  const auto bar = std::make_shared<ProgressBar>("saving", bytes);
  writing_ = {progress, writer, bar, is_suspect};
  expect_digest(last_digest_.first, last_digest_.second);
  const auto write = [writer, shown = std::weak_ptr(bar), numbers = stored_numbers_](
                         const State& state, const Piece& piece,
                         std::span<const std::byte> values) {
    writer->write(state.name, numbers[piece.tensor], piece.first, values);
    if (const auto live = shown.lock()) live->advance(std::ssize(values));
  };
  engine_.saves().start_save(
      {[writer, setup = setup_, step = progress.step] { writer->open(step, setup->files); }, write,
       std::bind_front(&ShardWriter::close, writer)});
}

void Saver::expect_digest(Index step, std::uint64_t digest) {
  last_digest_ = {step, digest};
  if (writing_ && writing_->progress.step == step) writing_->digest = digest;
}

void Saver::advance(Until until) {
  if (writing_ && (until != Until::now || !world_.any(!engine_.saves().is_saved()))) {
    hand_over(std::exchange(writing_, std::nullopt).value());
  }
  collect_publication(until == Until::published);
}

void Saver::hand_over(Save save) {
  try {
    world_.together([&] { engine_.saves().finish_save(); });
  } catch (const AgreedError& error) {
    collect_publication(true);
    if (world_.rank() == 0) setup_->checkpoints.remove_partials();
    throw WriteFailure(failure_to_save(save.progress.step, error));
  }
  collect_publication(true);
  std::vector<std::string> shards = world_.gather(save.writer->shard().to_json().dump());
  if (world_.rank() != 0) return;
  const Index spared = setup_->spared();
  save.bar.reset();
  publication_ = std::async(std::launch::async, [this, save, spared, all = std::move(shards)] {
    try {
      publish(save, all, spared);
    } catch (const std::exception& error) {
      throw Error(failure_to_save(save.progress.step, error));
    }
  });
}

void Saver::publish(const Save& save, const std::vector<std::string>& shards, Index spared) const {
  const Checkpoints& checkpoints = setup_->checkpoints;
  const Index step = save.progress.step;
  Manifest manifest = setup_->manifest;
  manifest.progress = save.progress;
  for (const std::string& shard : shards) {
    manifest.shards.push_back(StoredShard::from_json(Json::parse(shard)));
  }
  if (manifest.digest() != save.digest.value()) {
    throw Error(fmt::format("expected weights with the digest {}, found {}",
                            in_hex(save.digest.value()), in_hex(manifest.digest())));
  }
  setup_->before_publishing();
  checkpoints.publish(checkpoints.partial(step, job_), manifest);
  setup_->report(fmt::format("saved {}", checkpoints.of_step(step).string()));
  if (setup_->keep > 0 && !save.is_suspect) checkpoints.keep_newest(setup_->keep, spared);
}

void Saver::collect_publication(bool waits) {
  world_.together([&] {
    if (!publication_.valid()) return;
    if (waits || publication_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
      publication_.get();
    }
  });
}

}  // namespace lockstep
