"""Why a runtime cannot be imported or lacks a provider, and the command that mends it.

onnxruntime's builds (`onnxruntime`, `onnxruntime-gpu`, ...) are separate packages that share one folder. pip lets one
overwrite another, and uninstalling either then deletes the files of both.
"""

from __future__ import annotations

import sys
from importlib import metadata

_BUILDS = {  # and the providers that only this build has
    "onnxruntime": (),
    "onnxruntime-gpu": ("CUDAExecutionProvider", "TensorrtExecutionProvider"),
    "onnxruntime-openvino": ("OpenVINOExecutionProvider",),
    "onnxruntime-directml": ("DmlExecutionProvider",),
    "onnxruntime-rocm": ("ROCMExecutionProvider",),
    "onnxruntime-migraphx": ("MIGraphXExecutionProvider",),
}
_PACKAGES = {"openvino": ("openvino", "openvino"), "opencv": ("cv2", "opencv-python-headless")}  # module, package


def import_problem(backend: str, error: Exception) -> str:
    module, package = _PACKAGES.get(backend, (backend, backend))
    if backend == "onnxruntime" and (builds := _installed_builds()):
        return f"onnxruntime's installation is damaged: it does not load ({error}). {_reinstall(builds)}"
    if isinstance(error, ModuleNotFoundError) and error.name == module:
        return f"{package} is not installed. Install it with:\n  {_pip()} install {package}"
    return (
        f"{package} cannot be imported: {error}. Install it again with:\n  {_pip()} install --force-reinstall {package}"
    )


def provider_problem(providers: list[str]) -> str | None:
    """None unless a provider is missing though the build that has it is installed."""
    import onnxruntime

    builds, available = _installed_builds(), onnxruntime.get_available_providers()
    for build in builds:
        for provider in _BUILDS[build]:
            if provider in providers and provider not in available:
                return (
                    f"The provider {provider!r} is not available, though {build} is installed. Another build of "
                    f"onnxruntime has overwritten its files, because all builds share one folder. "
                    + _reinstall(builds, build)
                )
    return None


def _installed_builds() -> dict[str, str]:
    """Their versions, by name."""
    versions: dict[str, str] = {}
    for build in _BUILDS:
        for found in metadata.distributions(name=build):
            versions.setdefault(build, found.version)
    return versions


def _reinstall(builds: dict[str, str], wanted: str | None = None) -> str:
    wanted = wanted or list(builds)[-1]  # whoever installed a special build wants that one
    return (
        f"To mend it, run these commands and restart the kernel:\n  {_pip()} uninstall -y {' '.join(builds)}\n"
        f"  {_pip()} install {wanted}=={builds[wanted]}"
    )


def _pip() -> str:
    return f'"{sys.executable}" -m pip' if " " in sys.executable else f"{sys.executable} -m pip"
