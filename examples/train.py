"""Workers that share the frames of some relays, and fit one small model to them together.

    torchrun --nproc-per-node 4 examples/train.py 127.0.0.1:13341 127.0.0.1:13342

Give each relay `output.wait_for: 4`, so that none begins before all are there.
"""

import argparse
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from headrace.torch import FrameDataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("addresses", nargs="+")
    parser.add_argument("--seen", help="each rank writes what it saw to SEEN<rank>.json")
    arguments = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device == "cuda" else "gloo")

    # It predicts a frame's brightest value from its mean.
    weights = torch.zeros(2, device=device, requires_grad=True)
    mine: list[tuple[int, int]] = []
    seen_by_all = 0
    for frames in FrameDataset(arguments.addresses, batch_size=32, in_step=True):
        pixels = torch.log1p(frames.data.to(device).flatten(1).float().abs()) / 10
        errors = weights[0] * pixels.mean(1) + weights[1] - pixels.amax(1)
        # A sum, since a batch may be empty; the mean is taken over all ranks.
        (gradient,) = torch.autograd.grad(errors.square().sum(), weights)
        shared = torch.cat([gradient, gradient.new_tensor([len(pixels)])])
        dist.all_reduce(shared)
        with torch.no_grad():
            weights -= 0.1 * shared[:2] / shared[2]
        seen_by_all += int(shared[2])
        mine += zip(frames.relay.tolist(), frames.ids.tolist(), strict=True)

    print(f"rank {dist.get_rank()} had {len(mine)} of {seen_by_all} frames")
    if arguments.seen:
        log = {"frames": mine, "seen_by_all": seen_by_all, "weights": weights.tolist()}
        Path(f"{arguments.seen}{dist.get_rank()}.json").write_text(json.dumps(log))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
