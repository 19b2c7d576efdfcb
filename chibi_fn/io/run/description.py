"""Everything about a run but its arrays, as kept in the root group's attributes."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from chibi_fn.analysis.verdict.convergence import STANDARD_ESS
from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.inference.chain import START_STAGES
from chibi_fn.io.run import format_1
from chibi_fn.io.run.decision import Decision
from chibi_fn.model.composition import Model
from chibi_fn.model.parameters import Block
from chibi_fn.model.piece import describe, restore
from chibi_fn.model.registry import require_plain_name
from chibi_fn.model.sky.template import TemplateMean

FORMAT, VERSION = "chibi run", 2
SAMPLER_VERSION = 1
"""Raise it when a release changes the model, a step of a chain, or what a checkpoint holds."""


@dataclass(frozen=True)
class SamplerSettings:
    """With the model and the data, these decide every bit of every draw."""

    chains: int
    batch: int
    """Chains that advance together, sharing their step size and metric."""
    warmup: int
    seed: int
    backend: str
    precision: str
    chunk: int
    """Draws in a chunk of the store."""
    start_stages: int = START_STAGES
    """Steps of optimisation before the warm-up. Checkpoints count them."""
    version: int = SAMPLER_VERSION
    """Any release reads the draws. Only one with this sampler can add to them."""

    @property
    def batches(self) -> list[range]:
        firsts = range(0, self.chains, self.batch)
        return [range(first, min(first + self.batch, self.chains)) for first in firsts]


@dataclass(frozen=True)
class Description:
    identity: str
    """Differs between two runs that were written to one path."""
    model: Model
    blocks: list[Block]
    """The arrays of `posterior/`. They are kept, so that reading needs none of the user's code."""
    sampler: SamplerSettings
    draws: int
    """Per chain: the size of the arrays, which sampling fills."""
    until_converged: bool
    """Whether `draws` is to grow while the chains have not converged."""
    bands: list[dict[str, Any]]
    """Each one's frequency, stations, source and phase centre."""
    options: dict[str, Any]
    """What the user chose. Empty for a model that they composed."""
    decisions: list[Decision]
    """What was chosen for them, and why."""
    inputs: list[dict[str, str]]
    """File names and SHA-256 hashes."""
    versions: dict[str, str]
    dates: list[str] = field(default_factory=list)
    """Of each track, in UTC."""
    remarks: list[str] = field(default_factory=list)
    """What should be known of the inputs, and of how they were joined."""
    warnings: list[str] = field(default_factory=list)
    """What in the inputs casts doubt on the result."""
    ess: int = STANDARD_ESS
    """The effective draws that convergence asks for."""

    @property
    def defaults(self) -> list[str]:
        """The decisions in words."""
        return list(map(str, self.decisions))

    def attributes(self, arrays: dict[str, HostArray] | None = None) -> dict[str, Any]:
        """`arrays` gains those of the model, by the names that the attributes call them."""
        kept, template = {} if arrays is None else arrays, self.model.find(TemplateMean)

        def keep(array: HostArray) -> list[str]:
            name = "mean_image" if template and array is template.pixels else f"array{len(kept)}"
            kept[name] = array.astype(float)
            if (kept[name].astype(array.dtype) != array).any():
                raise ChibiError("a piece's array has numbers that double precision cannot hold")
            return [name, array.dtype.name]

        tables = {
            name: [each._asdict() for each in getattr(self, name)]
            for name in ("blocks", "decisions")
        }
        own = {"model": describe(self.model, keep), "sampler": asdict(self.sampler), **tables}
        plain = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return {"format": FORMAT, "format_version": VERSION, **plain, **own}

    @classmethod
    def from_attributes(
        cls, attributes: dict[str, Any], fetch: Callable[[str], HostArray]
    ) -> "Description":
        """`fetch` reads one of the model's arrays."""
        facts = {name: attributes[name] for name in cls.__dataclass_fields__ & attributes.keys()}
        if attributes["format_version"] == 1:
            facts["model"] = model = format_1.model_of(facts["model"], fetch)
            facts["blocks"] = format_1.blocks_of(model, len(facts["bands"]))
            facts["decisions"] = [Decision(text, None, "") for text in attributes["defaults"]]
        else:
            facts["model"] = restore(facts["model"], lambda own: fetch(own[0]).astype(own[1]))
            facts["decisions"] = [Decision(**each) for each in facts["decisions"]]
            blocks = [Block(**each) for each in facts["blocks"]]
            facts["blocks"] = [
                b._replace(dimensions=tuple(b.dimensions), is_free=tuple(b.is_free)) for b in blocks
            ]
        for block in facts["blocks"]:
            require_plain_name(block.name)
        facts["sampler"] = SamplerSettings(**facts["sampler"])
        return cls(**facts)
