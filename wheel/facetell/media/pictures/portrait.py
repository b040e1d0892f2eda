"""The one photo that every demo is made from."""

from pathlib import Path

import numpy as np
from matplotlib.cbook import get_sample_data

from facetell.media.pictures.images import read_image

FACE = np.array([165.0, 105.0, 360.0, 335.0])


def portrait() -> np.ndarray:
    """The US Navy's public-domain photo of Grace Hopper, which matplotlib ships."""
    return read_image(Path(get_sample_data("grace_hopper.jpg", asfileobj=False)))
