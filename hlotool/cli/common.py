"""What several commands share."""

import logging
import os
from typing import Annotated

import typer

TargetOption = Annotated[
    str | None,
    typer.Option(
        metavar="cpu|gpu|h100|a100",
        help="Attached devices, or a GPU model to compile for with none present. Default: GPUs if attached.",
    ),
]
ExactOption = Annotated[bool, typer.Option("--exact", help="Allow only rewrites that reorder no arithmetic.")]
OverlapOption = Annotated[
    bool, typer.Option("--overlap", help="On GPUs, cut exchanges into chunks that overlap with compute.")
]


def configure_jax(target: str | None) -> None:
    """Has an effect only before JAX is imported."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if target not in (None, "gpu"):
        os.environ["JAX_PLATFORMS"] = "cpu"
    # With the CUDA plugin and no GPU, JAX logs a traceback and carries on.
    logging.getLogger("jax._src.xla_bridge").setLevel(logging.CRITICAL)
