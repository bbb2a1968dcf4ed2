"""Which runtimes a run uses, set up how, and in which processes. It imports little, so that workers start early."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from conformance.errors import InputError, UnavailableError
from conformance.execution.pool import WorkerGroup
from conformance.runtimes.base import Target
from conformance.runtimes.registry import ADAPTERS, DEFAULT_RUNTIMES, adapter_of, name_and_release
from conformance.runtimes.releases import folder_of, install

_DEVICE_STARTUP = 3.0  # seconds, roughly, to load a GPU's libraries and make a context


def targets_for(
    runtimes: Sequence[str], providers: Sequence[str], options: Mapping[str, str], optimization: str | None
) -> list[Target]:
    """Return each runtime on each of the providers that it has, in each of the variants that its adapter declares.

    A release that is asked for as NAME==VERSION is installed now, if the cache lacks it.
    """
    providers = provider_names(providers)
    runtimes = runtimes or [
        name for name in DEFAULT_RUNTIMES if any(has_provider(name, provider) for provider in providers)
    ]
    with_options = _given_options(runtimes, providers, options, optimization)
    targets = []
    for runtime in runtimes:
        adapter = adapter_of(runtime)
        usable = [provider for provider in providers if has_provider(runtime, provider)]
        if not usable:
            has = " and ".join(adapter.providers or ())
            raise UnavailableError(f"{runtime} has no {' or '.join(providers)} provider here; it has {has}")
        for provider in usable:
            plain = Target(runtime, provider)
            if runtime in with_options:
                plain = replace(plain, options=tuple(options.items()), optimization=optimization)
            targets.append(plain)
            targets += [replace(plain, **variant) for variant in adapter.variants.get(provider, ())]
    for provider in providers:
        if not any(target.provider == provider for target in targets):
            raise UnavailableError(f"none of {', '.join(runtimes)} has a {provider} provider")
    for target in targets:
        install(target.runtime, target.provider)
    return targets


def _given_options(
    runtimes: Sequence[str], providers: Sequence[str], options: Mapping[str, str], optimization: str | None
) -> list[str]:
    """Return the runtimes that the options are for: onnxruntime if it is tested, and otherwise the plug-ins."""
    built_in = [runtime for runtime in runtimes if adapter_of(runtime).takes_options]
    if not built_in:
        plug_ins = [runtime for runtime in runtimes if name_and_release(runtime)[0] not in ADAPTERS]
        if optimization:
            raise InputError("--optimization is only for --runtime onnxruntime; add that, or leave it out")
        if options and not plug_ins:
            raise InputError("--provider-option is only for --runtime onnxruntime, or for a runtime of your own")
        return plug_ins
    if options and set(providers) == {"cpu"}:
        raise InputError("onnxruntime's cpu provider takes no options; name another with --provider")
    if "use_tf32" in options:
        raise InputError("use_tf32 cannot be set: every float32 case is run both with and without TF32")
    return built_in


def provider_names(providers: Sequence[str]) -> list[str]:
    """Return the short name of each provider, or that of the CPU if none is given."""
    return list(dict.fromkeys(name.lower().removesuffix("executionprovider") for name in providers or ["cpu"]))


def has_provider(runtime: str, provider: str) -> bool:
    known = adapter_of(runtime).providers
    return known is None or provider in known


def mode_of(target: Target) -> str | None:
    """Return which kernels ran, where the adapter's variants make that a choice."""
    variants = adapter_of(target.runtime).variants.get(target.provider, ())
    if not any("cudnn" in variant for variant in variants):
        return None
    return "cudnn" if target.cudnn else "no-cudnn"


def worker_group_of(target: Target, preloaded: str = "conformance.suite.jobs") -> WorkerGroup:
    """Return a target's workers. Runtimes never share a process, so that one cannot spoil another.

    `preloaded` is the module of its jobs.
    """
    adapter = adapter_of(target.runtime)
    startup = adapter.startup
    if target.provider != "cpu":
        startup += _DEVICE_STARTUP
    release = folder_of(target.runtime, target.provider)
    return WorkerGroup(f"{target.runtime} {target.provider}", startup, (preloaded, adapter.module), release)
