"""Everything about a run but its arrays, as kept in the root group's attributes."""

from dataclasses import asdict, dataclass, field
from typing import Any

from chibi_fn.inference.chain import START_STAGES
from chibi_fn.model.spec import ModelSpec

FORMAT, VERSION = "chibi run", 1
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
    model: ModelSpec
    sampler: SamplerSettings
    draws: int
    """Per chain: the size of the arrays, which sampling fills."""
    until_converged: bool
    """Whether `draws` is to grow while the chains have not converged."""
    bands: list[dict[str, Any]]
    """Each one's frequency, stations, source and phase centre."""
    options: dict[str, Any]
    """What the user chose."""
    defaults: list[str]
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

    def attributes(self) -> dict[str, Any]:
        facts = asdict(self) | {"model": self.model.to_json()}
        return {"format": FORMAT, "format_version": VERSION, **facts}

    @classmethod
    def from_attributes(cls, attributes: dict[str, Any]) -> "Description":
        facts = {name: attributes[name] for name in cls.__dataclass_fields__ & attributes.keys()}
        facts["model"] = ModelSpec.from_json(facts["model"])
        facts["sampler"] = SamplerSettings(**facts["sampler"])
        return cls(**facts)
