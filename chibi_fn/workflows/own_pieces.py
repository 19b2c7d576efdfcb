"""Taking a user's registered pieces to the workers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from chibi_fn.backend import Backend
from chibi_fn.model.hyperpriors import joint_prior, scalars_of
from chibi_fn.model.registry import REGISTERED, Factory
from chibi_fn.model.spec import ModelSpec
from chibi_fn.model.template_image import TemplateImage


def carrying_pieces(task: Callable[..., Any], spec: ModelSpec, bands: int) -> Callable[..., Any]:
    """`task`, with the factories that `spec` needs. They come from this process, never the run."""
    # Making each piece here names one that is missing before a worker meets it.
    spec.log_ratio()
    joint_prior(scalars_of(spec, bands), spec, Backend())
    if spec.template:
        TemplateImage.of(spec, Backend())
    used = {("law", spec.law.name)} if spec.law else set()
    used |= {("template", each.name) for each in spec.template}
    used |= {("prior", each.name) for each in spec.priors.values()}
    own = {key: REGISTERED[key] for key in used & REGISTERED.keys()}
    return partial(_after_registering, own, task) if own else task


def _after_registering(
    own: Mapping[tuple[str, str], Factory], task: Callable[..., Any], *arguments: Any
) -> Any:
    REGISTERED.update(own)
    return task(*arguments)
