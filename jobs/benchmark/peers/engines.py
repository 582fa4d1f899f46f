"""How a peer holds its model and makes a step: on one rank, with FSDP2 or with DeepSpeed."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

CLIP_NORM = 1.0
Inputs = dict[str, torch.Tensor]


class Plain:
    def __init__(self, model: torch.nn.Module, options: Namespace) -> None:
        self.model: Any = model
        self.trained = [weight for weight in model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(self.trained, options.lr, weight_decay=0, fused=True)
        self.ranks = int(os.environ.get("WORLD_SIZE", 1))

    def accumulate(self, inputs: Inputs, share: float, is_last: bool) -> torch.Tensor:
        """Returns the micro-batch's part of the step's loss, of whose targets it has `share`."""
        loss: torch.Tensor = self.model(**inputs).loss * share
        self.backward(loss * self.ranks, is_last)  # The ranks' gradients are averaged.
        return loss.detach()

    def backward(self, loss: torch.Tensor, is_last: bool) -> None:
        torch.autograd.backward(loss)

    def update(self) -> float:
        """Returns the gradient's norm before clipping."""
        norm = torch.nn.utils.clip_grad_norm_(self.trained, CLIP_NORM, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(norm)

    def sum_over_ranks(self, value: torch.Tensor) -> float:
        if dist.is_initialized():
            dist.all_reduce(value)
        return float(value)

    def close(self) -> None:
        if dist.is_initialized():
            dist.barrier()
            dist.destroy_process_group()


class Fsdp(Plain):
    """Gathers the weights twice and reduces the gradients once for each micro-batch."""

    reshards = True

    def __init__(self, model: torch.nn.Module, options: Namespace) -> None:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        dist.init_process_group("nccl" if options.device == "cuda" else "gloo")
        mesh = init_device_mesh(options.device, (dist.get_world_size(),))
        narrow = torch.bfloat16 if options.precision == "bf16" else None
        policy = MixedPrecisionPolicy(param_dtype=narrow, reduce_dtype=torch.float32)
        for block in model.get_submodule("model.layers").children():
            fully_shard(block, mesh=mesh, mp_policy=policy, reshard_after_forward=self.reshards)
        # The backward pass begins with the head, so that stays.
        fully_shard(model, mesh=mesh, mp_policy=policy, reshard_after_forward=False)
        super().__init__(model, options)


class DeferredFsdp(Fsdp):
    """Gathers and reduces once a step, and holds all weights and gradients in between."""

    reshards = False

    def accumulate(self, inputs: Inputs, share: float, is_last: bool) -> torch.Tensor:
        self.model.set_requires_gradient_sync(is_last)
        self.model.set_reshard_after_backward(is_last)
        return super().accumulate(inputs, share, is_last)


class DeepSpeed(Plain):
    """ZeRO-3."""

    def __init__(self, model: torch.nn.Module, options: Namespace) -> None:
        os.environ["DS_ACCELERATOR"] = options.device
        import deepspeed

        super().__init__(model, options)
        config = {
            "train_batch_size": options.global_batch,
            "train_micro_batch_size_per_gpu": options.micro_batch,
            "gradient_clipping": CLIP_NORM,
            # The usual bucket would take 2 GB, whatever the model's size.
            "zero_optimization": {"stage": 3, "reduce_bucket_size": 50_000_000},
        }
        self.model, *_ = deepspeed.initialize(model=model, optimizer=self.optimizer, config=config)

    def backward(self, loss: torch.Tensor, is_last: bool) -> None:
        self.model.backward(loss, scale_wrt_gas=False)
        if not is_last:
            self.model.step()  # It only counts the micro-batch.

    def update(self) -> float:
        self.model.step()
        return float(self.model.get_global_grad_norm())

    def close(self) -> None:
        super().close()
        # On a CPU it leaves this rank's shared memory behind.
        place = "_".join(os.environ[name] for name in ("MASTER_ADDR", "MASTER_PORT", "RANK"))
        Path(f"/dev/shm/deepspeed_allreduce_buffer_{os.getuid()}_{place}").unlink(missing_ok=True)


ENGINES = {"plain": Plain, "fsdp2": Fsdp, "fsdp2-deferred": DeferredFsdp, "deepspeed": DeepSpeed}
