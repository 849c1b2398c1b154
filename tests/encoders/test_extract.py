from pathlib import Path

import numpy as np
import pytest
from helpers import cli
from PIL import Image

from hypersurv import InputError, workflows
from hypersurv.data.cohort import Cohort
from hypersurv.data.readers.slides import read_slide
from hypersurv.encoders.tiling import WholeSlide


def mean_colour(tiles):
    return tiles.mean(dim=(2, 3))


@pytest.fixture
def painted(monkeypatch):
    """A slide of unknown resolution: white, with a pink block from (896, 448) to (1792, 896)."""
    import openslide

    image = Image.new("RGB", (2300, 1400), "white")
    image.paste((200, 100, 150), (896, 448, 1792, 896))
    monkeypatch.setattr(openslide, "OpenSlide", lambda path: openslide.ImageSlide(image))
    Path("a.tif").touch()
    return {"slides": "a.tif", "out": "features", "encoder": mean_colour, "encoder_name": "colour"}


def test_tiles_cover_the_tissue_at_the_asked_magnification(painted):
    with pytest.raises(InputError, match="--mpp"):
        workflows.extract(**painted)
    slide = read_slide(*workflows.extract(**painted, mpp=0.25))
    assert slide.coords.tolist() == [[896, 448], [1344, 448]]
    np.testing.assert_allclose(255 * slide.features, [[200, 100, 150]] * 2, atol=0.5)
    assert (slide.geometry.tile, slide.encoder) == (448, "colour-224px-20x")


def test_finished_slides_are_kept_unless_the_tiling_differs(painted, monkeypatch):
    written = workflows.extract(**painted, mpp=0.25)
    monkeypatch.delattr(WholeSlide, "tiles")
    assert workflows.extract(**painted, mpp=0.25) == written
    with pytest.raises(InputError, match="another encoder or tiling"):
        workflows.extract(**painted, mpp=0.25, tile=256)


def test_a_real_slide_through_a_real_model_into_a_store(real):
    slide = real / "formats" / "CMU-1-Small-Region.svs"
    cli("extract", slide, "--out", "features", "--encoder", "facebook/dinov2-small")
    Path("c.csv").write_text(f"patient_id\n{slide.stem}\n")
    shown = cli("build", "c.zarr", "--clinical", "c.csv", "--slides", "features", "--no-outcomes")
    assert "dinov2-small" in shown
    patches, width = Cohort("c.zarr").patients[0].slides.shape
    assert 25 < patches < 70  # Tissue covers about a third of the 117 tiles.
    assert width == 384
