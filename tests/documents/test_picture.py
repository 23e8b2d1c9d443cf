import io

import pytest
from PIL import Image

from localagent.documents.picture import decode


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("size", "dpi"), [((400, 300), (200, 100)), ((200, 600), (100, 200))])
def test_a_fax_has_the_shape_of_its_paper_however_it_is_turned(size, dpi, orientation):
    file = io.BytesIO()
    Image.new("1", size).save(file, "tiff", compression="group4", dpi=dpi, tiffinfo={274: orientation})
    file.seek(0)
    assert decode(file, "fax.tif", 10**6).size == ((400, 600) if orientation < 5 else (600, 400))
