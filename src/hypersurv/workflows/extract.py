"""Turning whole-slide images into patch features."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hypersurv.core import defaults
from hypersurv.core.errors import InputError, listing, warn
from hypersurv.core.files import refuse_existing, replacing, write_csv, write_text
from hypersurv.core.progress import track
from hypersurv.data.readers.reports import WRITTEN_BY, read_reports
from hypersurv.data.readers.slides import list_files
from hypersurv.encoders.tiling import SUFFIXES, WholeSlide

logger = logging.getLogger("hypersurv")
TileEncoder = Callable[[Tensor], Tensor]


def extract(
    slides: str | Path,
    out: str | Path,
    *,
    encoder: str | TileEncoder = defaults.SLIDE_ENCODER,
    encoder_name: str | None = None,
    tile: int = defaults.TILE,
    magnification: float = defaults.MAGNIFICATION,
    mpp: float | None = None,
    batch_size: int = 32,
    device: str | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write each slide's patch features, coordinates and thumbnail to ``out/NAME.h5``.

    Slides that are already there are kept, so a stopped run goes on where it was.

    Args:
        slides: A whole-slide image, or a folder of them.
        out: The folder to write, which ``build`` takes as ``slides``.
        encoder: A Hugging Face vision model, or a function from ``(n, 3, tile, tile)`` RGB
            values between 0 and 1, on the CPU, to ``(n, width)`` features.
        encoder_name: What to record for a function, so that other features are told from its.
        tile: A tile's side in pixels.
        magnification: 20 is half a micron a pixel.
        mpp: Microns a pixel, for slides that do not state it.
        batch_size: Tiles encoded at once.
        device: Where a Hugging Face model runs; a GPU if there is one.
        overwrite: Encode finished slides again.
    """
    if min(tile, magnification, batch_size, 1 if mpp is None else mpp) <= 0:
        raise InputError("The tile, magnification, batch size and resolution must be above zero.")
    files = _checked_slides(Path(slides), tile, magnification, mpp)
    if isinstance(encoder, str):
        from hypersurv.encoders.vision import VisionEncoder

        encoder = VisionEncoder(encoder, device)
        encoder_name = encoder.identity
    if not encoder_name:
        raise InputError(
            "Name your encoder with encoder_name=, so that its features can be told apart."
        )
    identity = f"{encoder_name}-{tile}px-{magnification:g}x"
    targets = {file: Path(out) / f"{file.stem}.h5" for file in files}
    done = [] if overwrite else [target for target in targets.values() if target.exists()]
    if foreign := [target.name for target in done if _encoder_of(target) != identity]:
        raise InputError(
            f"{out} holds features of another encoder or tiling: {listing(foreign)}. "
            "Choose another --out, or pass --overwrite."
        )
    if done:
        logger.info("Keeping %d finished slides.", len(done))
    problems = []
    for file in track([file for file in files if targets[file] not in done], "Encoding slides"):
        slide = WholeSlide(file, tile, magnification, mpp)
        try:
            if not _encode(slide, encoder, identity, batch_size, targets[file]):
                problems.append(f"{file.name} (no tissue found)")
        except slide.errors as error:
            problems.append(f"{file.name} ({error})")
    written = [target for target in targets.values() if target.exists()]
    if problems:
        message = f"No features for {listing(problems, len(problems))}."
        if not written:
            raise InputError(message)
        warn(message)
    return written


def refine(
    reports: str | Path,
    out: str | Path,
    *,
    model: str = defaults.REFINER,
    prompt: str | None = None,
    max_new_tokens: int = 256,
    device: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Have a language model extract each report's survival-relevant text, into a table.

    The table keeps the original text, names the model, and feeds ``build``. A model can omit or
    invent findings: read a sample. A stopped run resumes from ``OUT.partial``.

    Args:
        reports: A table of reports, or a folder of text files or PDFs.
        out: The CSV file to write.
        model: An instruction-tuned Hugging Face model.
        prompt: The instruction, with ``{report}`` where the text goes.
        max_new_tokens: The longest answer for one part of a report.
        device: Where the model runs; a GPU if there is one.
        overwrite: Replace an earlier table.
    """
    from hypersurv.encoders.refiner import PROMPT, Refiner

    refuse_existing(Path(out), overwrite)
    originals, left_out, _ = read_reports(Path(reports))
    for reason, names in left_out.items():
        if names:
            logger.info("Left out %d, %s: %s", len(names), reason, listing(names))
    refiner = Refiner(model, prompt or PROMPT, max_new_tokens, device)
    journal, rows = Path(f"{out}.partial"), []
    answers = []
    for name, original in track(originals, "Refining reports"):
        question = json.dumps([refiner.identity, refiner.prompt, max_new_tokens, original])
        answers.append(answer := journal / f"{hashlib.sha256(question.encode()).hexdigest()}.txt")
        if not answer.exists():
            write_text(answer, refiner(original))
        rows.append((name, answer.read_text(encoding="utf-8"), original, refiner.identity))
    table = pd.DataFrame(rows, columns=["patient_id", "text", "original_text", WRITTEN_BY])
    if len(empty := table.loc[table["text"] == "", "patient_id"]):
        warn(f"The model wrote nothing for {listing(list(empty))}; build will leave them out.")
    write_csv(Path(out), table)
    for answer in answers:
        answer.unlink(missing_ok=True)
    if journal.exists() and not any(journal.iterdir()):
        journal.rmdir()
    return table


def _checked_slides(path: Path, tile: int, magnification: float, mpp: float | None) -> list[Path]:
    """The slides under ``path``, each opened once before the long work starts."""
    files = [path] if path.is_file() else list_files(path, SUFFIXES)
    if not files:
        raise InputError(f"{path} holds no slide images ({listing(SUFFIXES, len(SUFFIXES))}).")
    counts = Counter(file.stem for file in files)
    problems = [f"Several slides are called {name}." for name, n in counts.items() if n > 1]
    for file in files:
        try:
            WholeSlide(file, tile, magnification, mpp)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
    return files


def _encoder_of(path: Path) -> str | None:
    try:
        with h5py.File(path) as file:
            return str(file.attrs.get("encoder"))
    except OSError:
        return None


@torch.inference_mode()
def _encode(slide: WholeSlide, encoder: TileEncoder, identity: str, batch: int, out: Path) -> bool:
    thumbnail = slide.thumbnail()
    if not len(corners := slide.tissue(thumbnail)):
        return False
    features = torch.cat([encoder(tiles).float().cpu() for tiles in slide.tiles(corners, batch)])
    if features.ndim != 2 or len(features) != len(corners) or not features.isfinite().all():
        raise InputError(
            f"The encoder must give one finite vector for each tile. For the {len(corners)} tiles "
            f"of {slide.path.name} it gave shape {tuple(features.shape)}."
        )
    thumbnail.thumbnail((1024, 1024))
    width, height = slide.image.dimensions
    with replacing(out) as scratch, h5py.File(scratch, "w") as file:
        file["features"], file["coords"] = features.numpy(), corners
        file.create_dataset("thumbnail", data=np.asarray(thumbnail), compression="gzip")
        file.attrs.update(encoder=identity, patch_size_level0=slide.step, mpp=slide.mpp)
        file.attrs.update(level0_width=width, level0_height=height)
    return True
