import jax
import numpy as np
import pytest
from PIL import Image

from fsljax.data import augment


@pytest.mark.parametrize("aspect", [1.0, 1.5, 0.6])
def test_crops_keep_their_area_and_ratio_in_the_source_geometry(aspect):
    corners, extents = jax.vmap(augment._random_box, (0, None))(jax.random.split(jax.random.key(0), 4000), aspect)
    area, ratio = extents.prod(1), extents[:, 1] / extents[:, 0] * aspect
    assert corners.min() >= 0 and (corners + extents).max() <= 1 + 1e-6
    assert area.min() == pytest.approx(0.08, abs=0.005) and area.max() > 0.75
    assert (ratio.min(), ratio.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.01)


@pytest.mark.parametrize("box", [(3, 5, 43, 35), (10, 12, 18, 24)])
def test_resampling_is_pillows_bilinear(box):
    image, (left, top, right, bottom) = np.random.RandomState(0).rand(48, 48).astype("f"), box
    ours = augment._resampling(top, bottom - top, 48, 16) @ image @ augment._resampling(left, right - left, 48, 16).T
    np.testing.assert_allclose(ours, Image.fromarray(image).resize((16, 16), Image.Resampling.BILINEAR, box), atol=1e-3)


def test_padded_crop_shifts_flips_and_jitters():
    images = np.zeros((400, 32, 32, 3), np.uint8)
    images[:, 16, 10] = 100
    result = np.array(augment.augment(jax.random.key(0), images, np.ones(400), 32, "padded_crop"))[..., 0]
    rows, columns = np.unravel_index(result.reshape(400, -1).argmax(1), (32, 32))
    assert set(rows) == set(range(8, 25))
    assert set(columns) == set(range(2, 30))
    assert 36 <= result.max((1, 2)).min() < 50 and 165 < result.max() <= 196  # Brightness times contrast.
