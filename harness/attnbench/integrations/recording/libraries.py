"""Wraps the attention functions of flash-attn, xformers, fla and JAX, so that their calls are recorded."""

import contextlib
import functools
import inspect
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from attnbench.integrations import known_backends
from attnbench.integrations.cases import Inexpressible, case_of
from attnbench.integrations.nesting import Attending, is_attending
from attnbench.integrations.recording import library_cases
from attnbench.integrations.recording.descriptions import Descriptions
from attnbench.integrations.recording.library_cases import Arguments
from attnbench.integrations.recording.recorder import CallTally, Description, Recorder, described
from attnbench.problem.case import Case, changed
from attnbench.runtime.patching import replaced_everywhere


class LibraryFunctions(NamedTuple):
    names: tuple[str, ...]
    read: Callable[[Arguments], Arguments]
    backend: str | None  # None for JAX, where an argument chooses it


_FLASH_ATTN = (
    *(f"flash_attn{ragged}{packed}_func" for ragged in ("", "_varlen") for packed in ("", "_kvpacked", "_qkvpacked")),
    "flash_attn_with_kvcache",
)
LIBRARIES = {  # by module
    **{
        module: LibraryFunctions(_FLASH_ATTN, library_cases.flash_attn, backend)
        for module, backend in known_backends.FLASH_ATTN.items()
    },
    "xformers.ops.fmha": LibraryFunctions(
        ("memory_efficient_attention", "memory_efficient_attention_forward"),
        library_cases.xformers,
        known_backends.XFORMERS,
    ),
    **{
        f"fla.ops.{name}": LibraryFunctions(
            (f"chunk_{name}", f"fused_recurrent_{name}"),
            functools.partial(library_cases.fla, operator),
            known_backends.FLA,
        )
        for name, operator in (("gated_delta_rule", "gdn"), ("kda", "kda"), ("simple_gla", "simple-gla"))
    },
    "jax.nn": LibraryFunctions(("dot_product_attention",), library_cases.jax, None),
}
_TRACED = (
    "JAX's compiler hides how often a call runs. Each call under jit or scan counts once for each time that it was "
    "traced, and a vmap around those is missing from its batch. Any derivative counts as a backward pass. Put the true "
    "`calls`, `batch` and `phase` into the workload, and run `attnbench compare --shapes` on it."
)


def wrapped(
    module: ModuleType, library: LibraryFunctions, recorder: Recorder
) -> contextlib.AbstractContextManager[None]:
    wrap = _wrap_torch if library.backend else _wrap_jax
    originals = [getattr(module, name) for name in library.names if hasattr(module, name)]
    return replaced_everywhere({one: functools.update_wrapper(wrap(one, library, recorder), one) for one in originals})


def _wrap_torch(original: Callable[..., Any], library: LibraryFunctions, recorder: Recorder) -> Callable[..., Any]:
    import torch

    from attnbench.integrations.observing import hidden_from_program, never_compiled
    from attnbench.integrations.recording.torch_timing import recorded

    bind, descriptions = _binder(original), Descriptions()

    def read(given: Arguments, on_gpu: bool) -> list[tuple[Description, str]]:
        def describe() -> Case:
            with hidden_from_program():
                return _case(library, given)

        # Integer tensors hold lengths, as the objects for xformers' masks do.
        tensors = {name: x for name, x in given.items() if isinstance(x, torch.Tensor)}
        contents = [x for x in tensors.values() if not x.is_floating_point()]
        contents += [x for x in given.values() if type(x).__module__.startswith(("xformers.", "mslk."))]
        signature = tuple((name, (x.shape, x.dtype) if name in tensors else _plain(x)) for name, x in given.items())
        return [(descriptions.get(signature, contents, describe, on_gpu), library.backend or "")]

    @never_compiled
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():
            return original(*arguments, **keywords)
        run = functools.partial(original, *arguments, **keywords)
        first = next((x for x in (*arguments, *keywords.values()) if isinstance(x, torch.Tensor)), None)
        if first is None or is_attending():
            return run()
        with Attending():
            return recorded(recorder, first.device, run, lambda: read(bind(arguments, keywords), first.is_cuda))[0]

    return wrapper


def _wrap_jax(original: Callable[..., Any], library: LibraryFunctions, recorder: Recorder) -> Callable[..., Any]:
    """JAX runs its calls in the background, so they are counted and not timed."""
    bind = _binder(original)

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        began, out = time.perf_counter(), original(*arguments, **keywords)
        given = bind(arguments, keywords)
        backend = known_backends.JAX[given.get("implementation")]
        result = out[0] if isinstance(out, tuple) else out
        tally = recorder.count(described(lambda: _mapped(_case(library, given), result)), backend, began)
        if not type(result).__name__.endswith("Tracer"):
            return out
        recorder.notes[_TRACED], recorder.has_hidden_calls = None, True
        return _counting_backward(tally, out)

    return wrapper


def _counting_backward(tally: CallTally, out: Any) -> Any:
    """Under jit, scan or checkpoint, JAX differentiates only after the call has returned, and maybe several times."""
    import jax

    is_counted = False

    def differentiate(primals: Any, tangents: Any) -> Any:
        nonlocal is_counted
        tally.backward.count += not is_counted
        is_counted = True
        return primals[0], tangents[0]

    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(differentiate)
    return identity(out)


def _mapped(case: Case, result: Any) -> Case:
    """Each vmap hides an axis of the batch. The tracers of vmap and grad hold the next one in `val` and `primal`."""
    batch = case.batch
    while type(result).__name__ in ("BatchTracer", "JVPTracer", "LinearizeTracer"):
        inner = result.val if hasattr(result, "batch_dim") else result.primal
        batch, result = batch * inner.size // result.size, inner
    return case if batch == case.batch else changed(case, batch=batch)


def _binder(function: Callable[..., Any]) -> Callable[[tuple[Any, ...], Arguments], Arguments]:
    """Returns a function that names a call's arguments, and drops those that are None or at their defaults."""
    parameters = inspect.signature(function).parameters
    defaults = {name: _plain(one.default) for name, one in parameters.items()}

    def bind(arguments: tuple[Any, ...], keywords: Arguments) -> Arguments:
        named = dict(zip(parameters, arguments, strict=False)) | keywords
        return {name: x for name, x in named.items() if x is not None and _plain(x) != defaults.get(name)}

    return bind


def _plain(value: Any) -> Any:
    """Returns something to hash and compare. For an object, that is its type."""
    if isinstance(value, tuple | list):
        return tuple(map(_plain, value))
    return value if isinstance(value, int | float | str | None) else type(value)


def _case(library: LibraryFunctions, arguments: Arguments) -> Case:
    left = dict(arguments)
    values = library.read(left)
    if unknown := [name for name in left if name not in library_cases.HARMLESS]:
        raise Inexpressible(f"it passes {', '.join(f'`{name}`' for name in unknown)}, which attnbench does not support")
    return case_of(**values)
