"""Both ends of examples/resnet.yaml, and the same model without a relay to compare with.

It needs torch, timm and scikit-image. The photographs come with scikit-image, and are CC0:
`chelsea` by Stefan van der Walt and `coffee` by Rachel Michetti; or in the public domain: `rocket`
by SpaceX and `astronaut` by NASA.
"""

import argparse
import socket
import struct
import time
from typing import Any

import headrace
import numpy as np
import skimage.data
import timm
import torch
from PIL import Image, ImageOps

PHOTOGRAPHS = ["chelsea", "coffee", "rocket", "astronaut"]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def photograph(name: str) -> Image.Image:
    return ImageOps.fit(Image.fromarray(getattr(skimage.data, name)()), (224, 224))


def load_model() -> Any:
    return timm.create_model("resnet50.a1_in1k", pretrained=True).eval().to(DEVICE)


def show(name: str, scores: torch.Tensor) -> None:
    print(f"{name}: {timm.data.ImageNetInfo().index_to_description(int(scores.argmax()))}")


def send(address: str) -> None:
    host, port = address.rsplit(":", 1)
    with socket.socket(type=socket.SOCK_DGRAM) as camera:
        for number, name in enumerate(PHOTOGRAPHS):
            for row, pixels in enumerate(np.asarray(photograph(name))):
                camera.sendto(struct.pack(">IH", number, row) + pixels.tobytes(), (host, int(port)))
                time.sleep(0.0001)


def classify(address: str) -> None:
    model = load_model()
    with headrace.subscribe(address) as stream, torch.inference_mode():
        for batch in stream:
            for number, scores in zip(
                batch.ids, model(torch.from_dlpack(batch).to(DEVICE)), strict=True
            ):
                show(PHOTOGRAPHS[number], scores)


def direct() -> None:
    model = load_model()
    prepare = timm.data.create_transform(224, crop_pct=1.0)
    with torch.inference_mode():
        for name in PHOTOGRAPHS:
            show(name, model(prepare(photograph(name))[None].to(DEVICE))[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=["send", "classify", "direct"])
    parser.add_argument("address", nargs="?")
    arguments = parser.parse_args()
    if arguments.role == "send":
        send(arguments.address or "127.0.0.1:4096")
    elif arguments.role == "classify":
        classify(arguments.address or "127.0.0.1:13341")
    else:
        direct()
