"""Small rasters of 1 km pixels in the Alps, for the tests of reference systems."""

import numpy as np
import rasterio
import rasterio.warp

UTM_32 = "EPSG:32632"
ALPS = rasterio.Affine(1000, 0, 400_000, 0, -1000, 5_200_000)


def write_raster(path, values, crs=UTM_32, transform=ALPS, **profile):
    """Return the file still open, so that a test can describe its bands."""
    bands = np.reshape(values, (-1, *np.shape(values)[-2:]))
    count, height, width = bands.shape
    file = rasterio.open(path, "w", "GTiff", width, height, count, crs, transform, bands.dtype, **profile)
    file.write(bands)
    return file


def lon_lat_of(x, y):
    return np.array(rasterio.warp.transform(UTM_32, "EPSG:4326", np.ravel(x), np.ravel(y)))
