"""Slide features as CLAM, TRIDENT, STAMP, the UNI2-h dumps and ``hypersurv extract`` write them."""

import contextlib
import pickle
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from numpy.typing import NDArray

from hypersurv.core.errors import InputError, listing
from hypersurv.core.origin import UNKNOWN, Geometry
from hypersurv.core.progress import track
from hypersurv.data.readers.limits import check_limit

_SUFFIXES = (".h5", ".hdf5", ".pt", ".npy")
_FEATURE_KEYS = ("features", "feats")
# STAMP's 2023 files count in pixels of a 224-pixel tile that is 256 micrometres wide.
_OLD_STAMP_TILE_PX, _OLD_STAMP_TILE_UM = 224, 256.0


@dataclass
class Slide:
    """One slide's features, with what its file says about them."""

    name: str
    features: NDArray[Any]
    coords: NDArray[Any] | None = None
    encoder: str = UNKNOWN
    geometry: Geometry = field(default_factory=Geometry)
    thumbnail: NDArray[np.uint8] | None = None


def list_files(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    """The files of these kinds in a folder and below it, without hidden ones."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    found = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in suffixes
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not found:
        raise InputError(f"{folder} holds no {listing(suffixes, 12)} files.")
    return found


def find_slides(folder: Path) -> list[Path]:
    """One feature file per slide. Of CLAM's two copies it is the ``.h5``, which has coordinates."""
    copies = defaultdict(list)
    paths = list_files(folder, _SUFFIXES)
    # Beside their features, CLAM and TRIDENT keep patch coordinates and whole-slide vectors.
    aside = re.compile("patches|slide_features_.*")
    for path in [p for p in paths if not aside.fullmatch(p.parent.name)] or paths:
        copies[path.stem].append(path)
    for name, found in copies.items():
        if len({path.suffix.lower() for path in found}) < len(found):
            places = listing(path.parent for path in found)
            raise InputError(f"The slide {name} is in each of {places}. Give one as --slides.")
    return [
        min(found, key=lambda p: _SUFFIXES.index(p.suffix.lower())) for found in copies.values()
    ]


def read_slide(path: Path) -> Slide:
    """Read and check one file. No code in it is ever run."""
    with _opened(path) as arrays:
        slide = _from_arrays(path, arrays)
        if isinstance(arrays, h5py.File):
            _read_attributes(slide, arrays)
    if slide.encoder == UNKNOWN and (
        named := re.fullmatch("(?:slide_)?features_(.+)", path.parent.name)
    ):
        slide.encoder = named[1]
    return slide


def read_features(path: Path) -> NDArray[np.float32]:
    """One file's ``(width,)`` vector or ``(n, width)`` rows, in single precision."""
    with _opened(path) as arrays:
        features = _features(path, arrays)
    if np.abs(features).max() > np.finfo(np.float32).max:
        raise InputError(f"{path} has values that float32 cannot hold.")
    return features.astype(np.float32)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, Any]]:
    try:
        if path.suffix.lower() in (".h5", ".hdf5"):
            with h5py.File(path, "r") as file:
                yield file
        else:
            yield load_arrays(path)
    except InputError:
        raise
    except Exception as error:  # A damaged file can fail anywhere in its library.
        raise InputError(f"{path} is damaged or empty: {str(error)[:200]}") from error


def load_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """The arrays of a ``.npy`` or ``.pt`` file. A bare one is called ``features``."""
    if path.suffix.lower() == ".npy":
        return {"features": np.load(path, mmap_mode="r", allow_pickle=False)}
    refusal = InputError(
        f"{path} holds something other than tensors, or is damaged, so it was not loaded. "
        "If TRIDENT wrote it, use its .h5 files."
    )
    try:
        content = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise refusal from error
    tensors = content if isinstance(content, dict) else {"features": content}
    if not all(isinstance(value, torch.Tensor) for value in tensors.values()):
        raise refusal
    return {
        key: (value.float() if value.dtype == torch.bfloat16 else value).detach().numpy()
        for key, value in tensors.items()
    }


def _features(path: Path, arrays: Mapping[str, Any]) -> NDArray[Any]:
    key = next((key for key in _FEATURE_KEYS if key in arrays), None)
    if key is None and "coords" in arrays:
        raise InputError(
            f"{path} holds patch coordinates, not features. Give the folder that feature "
            "extraction wrote (CLAM's h5_files or pt_files, TRIDENT's features_<encoder>)."
        )
    if key is None:
        raise InputError(f"{path} has no 'features' or 'feats'. It has: {listing(arrays)}.")
    shape = tuple(arrays[key].shape)
    if 0 in shape:
        raise InputError(f"{path} is empty: it has no patches.")
    if not (len(shape) in (1, 2) or (len(shape) == 3 and shape[0] == 1)):
        raise InputError(f"{path} has features of shape {shape}, not (patches, width).")
    check_limit(shape[-2] if len(shape) > 1 else 1, "patches", path)
    check_limit(shape[-1], "features per patch", path)
    features = np.asarray(arrays[key]).reshape(shape[-2:])
    if features.dtype.kind not in "fiu":
        raise InputError(f"{path} has features of type {features.dtype}, not real numbers.")
    if not np.isfinite(features).all():
        raise InputError(f"{path} has features that are NaN or infinite.")
    return features


def _from_arrays(path: Path, arrays: Mapping[str, Any]) -> Slide:
    features = np.atleast_2d(_features(path, arrays))
    largest = max(abs(float(features.max())), abs(float(features.min())))
    if largest > float(np.finfo(np.float16).max) or 0 < largest < 1e-5:
        raise InputError(f"{path} has values of size {largest:.3g}, which float16 cannot hold.")
    coords = np.asarray(arrays["coords"], dtype=np.float32) if "coords" in arrays else None
    if coords is not None:
        if coords.shape[-1:] != (2,) or coords.size != 2 * len(features):
            raise InputError(f"{path} has coordinates {coords.shape} for {len(features)} patches.")
        if not np.isfinite(coords).all():
            raise InputError(f"{path} has coordinates that are NaN or infinite.")
        coords = coords.reshape(-1, 2)
    if "augmented" in arrays and not (plain := ~np.asarray(arrays["augmented"], dtype=bool)).all():
        if not plain.any():
            raise InputError(f"{path} holds only augmented tiles.")
        features, coords = features[plain], None if coords is None else coords[plain]
    return Slide(path.stem, features.astype(np.float16), coords)


def _read_attributes(slide: Slide, file: h5py.File) -> None:
    attributes = dict(file.attrs)
    for key in ("coords", *_FEATURE_KEYS):
        attributes |= dict(file[key].attrs) if key in file else {}
    facts = {k: v.decode() if isinstance(v, bytes) else v for k, v in attributes.items()}
    slide.encoder = str(facts.get("encoder", facts.get("extractor", UNKNOWN)))

    def number(*keys: str) -> float | None:
        return next((float(facts[key]) for key in keys if key in facts), None)

    if facts.get("unit") == "um" or "tile_size_um" in facts:
        slide.geometry = Geometry("um", number("tile_size_um", "tile_size"))
    elif "feats" in file and slide.coords is not None:
        slide.coords = slide.coords * np.float32(_OLD_STAMP_TILE_UM / _OLD_STAMP_TILE_PX)
        slide.geometry = Geometry("um", _OLD_STAMP_TILE_UM)
    else:
        size = number("level0_width"), number("level0_height")
        slide.geometry = Geometry("px", number("patch_size_level0"), number("mpp"), *size)
    left, top = number("bounds_x") or 0, number("bounds_y") or 0
    slide.geometry = replace(slide.geometry, left=left, top=top)
    if "thumbnail" in file:
        slide.thumbnail = np.asarray(file["thumbnail"], dtype=np.uint8)


def check_slides(paths: Sequence[Path], skip_bad: bool = False) -> tuple[dict[Path, int], int, str]:
    """Read every file, and report all problems at once.

    Returns the patch count of each usable file, their width and their encoder.
    """
    counts, problems = {}, []
    widths: dict[object, list[str]] = defaultdict(list)
    encoders: dict[object, list[str]] = defaultdict(list)
    for path in track(paths, "Checking slides"):
        try:
            slide = read_slide(path)
        except InputError as error:
            problems.append(str(error))
            continue
        counts[path] = len(slide.features)
        widths[slide.features.shape[1]].append(path.name)
        if slide.encoder != UNKNOWN:
            encoders[slide.encoder].append(path.name)
    if skip_bad and counts:
        problems = []
    for what, kinds in (("Unequal widths", widths), ("Mixed encoders", encoders)):
        if len(kinds) > 1:
            parts = (f"{kind} in {listing(names, 3)}" for kind, names in kinds.items())
            problems.insert(0, f"{what}: {'; '.join(parts)}.")
    if problems:
        more = [f"and {len(problems) - 40} more"] if len(problems) > 40 else []
        hint = (
            "\nMend them, or leave out unreadable files with --skip-bad-slides." if counts else ""
        )
        raise InputError(
            "\n- ".join(["Problems in the slide files:", *problems[:40], *more]) + hint
        )
    return counts, int(str(next(iter(widths)))), str(next(iter(encoders), UNKNOWN))
