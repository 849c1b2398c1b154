import numpy as np
import pytest

from hypersurv.core.origin import Geometry
from hypersurv.report.tiles import geojson


@pytest.mark.parametrize(
    ("corner", "geometry", "expected"),
    [
        ((5000, 9000), Geometry("px", 256), (5000, 9000)),
        ((5000, 9000), Geometry("px", 256, left=4000, top=8500), (1000, 500)),
        ((2500, 4500), Geometry("um", 128, mpp=0.5, left=4000, top=8500), (1000, 500)),
    ],
)
def test_geojson_counts_from_the_corner_of_the_scanned_region(corner, geometry, expected):
    (tile,) = geojson(np.ones(1), np.array([corner]), geometry, None)["features"]
    (outline,) = np.array(tile["geometry"]["coordinates"])
    assert tuple(outline.min(axis=0)) == expected
    assert np.ptp(outline, axis=0).tolist() == [256, 256]
