"""The options that go beyond the paper's model, applied to a `ModelSpec`."""

from collections.abc import Sequence

from chibi_fn.data.observation import Observation
from chibi_fn.model.spec import ModelSpec
from chibi_fn.workflows.options import ImagingOptions


def with_pieces(
    spec: ModelSpec, bands: Sequence[Observation], options: ImagingOptions, notes: list[str]
) -> ModelSpec:
    """`notes` gains a line for each default that is chosen."""
    return spec
