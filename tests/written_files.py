"""Writers of GRIB, VTK and XDMF files, for the tests of their readers."""

import eccodes
import h5py
import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import VTK_QUAD, vtkMultiBlockDataSet, vtkUnstructuredGrid
from vtkmodules.vtkIOXML import vtkXMLDataSetWriter, vtkXMLMultiBlockDataWriter

GRIB_POINTS = 12
LAT_LON = {
    "Ni": 4,
    "Nj": 3,
    "iDirectionIncrementInDegrees": 1,
    "jDirectionIncrementInDegrees": 1,
    "latitudeOfFirstGridPointInDegrees": 50,
    "latitudeOfLastGridPointInDegrees": 48,
    "longitudeOfFirstGridPointInDegrees": 0,
    "longitudeOfLastGridPointInDegrees": 3,
}
NODES = np.array([[x, y, 0] for x in (0, 0.5, 1) for y in (0, 0.5, 1)])
QUADS = np.array([[0, 3, 4, 1], [1, 4, 5, 2], [3, 6, 7, 4], [4, 7, 8, 5]])


def grib_message(values, sample="regular_ll_sfc_grib2", grid=LAT_LON, **keys):
    """Return the bytes of a message, which starts at New Year 2020 unless the keys say otherwise."""
    handle = eccodes.codes_grib_new_from_samples(sample)
    for key, value in (grid | {"dataDate": 20200101, "dataTime": 0} | keys | {"bitsPerValue": 24}).items():
        eccodes.codes_set(handle, key, value)
    eccodes.codes_set_values(handle, np.full(GRIB_POINTS, values, float))
    message = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return message


def grib_rain(values, first, last, **keys):
    """Return a message with the rain between two steps."""
    span = {"stepType": "accum", "stepRange": f"{first}-{last}"}
    return grib_message(values, productDefinitionTemplateNumber=8, paramId=228228, **span, **keys)


def with_arrays(dataset, on_points=(), on_cells=(), on_whole=()):
    places = dataset.GetPointData(), dataset.GetCellData(), dataset.GetFieldData()
    for data, arrays in zip(places, (on_points, on_cells, on_whole), strict=True):
        for name, values in dict(arrays).items():
            array = numpy_to_vtk(np.atleast_1d(values), deep=True)
            array.SetName(name)
            data.AddArray(array)
    return dataset


def square(shift=0.0, on_points=(), on_cells=(), on_whole=()):
    """Return a unit square of four cells, moved along x."""
    points = vtkPoints()
    points.SetData(numpy_to_vtk(NODES + np.array([shift, 0, 0]), deep=True))
    mesh = vtkUnstructuredGrid()
    mesh.SetPoints(points)
    for corners in QUADS:
        mesh.InsertNextCell(VTK_QUAD, 4, corners.tolist())
    return with_arrays(mesh, on_points, on_cells, on_whole)


def write_vtk(path, dataset, writer=vtkXMLDataSetWriter):
    writing = writer()
    writing.SetFileName(str(path))
    writing.SetInputData(dataset)
    assert writing.Write()


def write_pieces(path, pieces, listed_on_points=(), listed_on_cells=()):
    """Write a .vtm, or a .pvtu that lists those arrays, with a file for each piece."""
    if path.suffix == ".vtm":
        blocks = vtkMultiBlockDataSet()
        for number, piece in enumerate(pieces):
            blocks.SetBlock(number, piece)
        write_vtk(path, blocks, vtkXMLMultiBlockDataWriter)
        return
    text = '<PPoints><PDataArray type="Float64" NumberOfComponents="3"/></PPoints>'
    for tag, names in (("PPointData", listed_on_points), ("PCellData", listed_on_cells)):
        arrays = "".join(f'<PDataArray type="Float64" Name="{name}"/>' for name in names)
        text += f"<{tag}>{arrays}</{tag}>"
    for rank, piece in enumerate(pieces):
        write_vtk(path.with_name(f"{path.stem}_p{rank}.vtu"), piece)
        text += f'<Piece Source="{path.stem}_p{rank}.vtu"/>'
    path.write_text(f'<VTKFile type="PUnstructuredGrid"><PUnstructuredGrid>{text}</PUnstructuredGrid></VTKFile>')


def write_xdmf(path, functions, repeats_mesh=False):
    """Write a temporal collection for each function, which is its centre and its values by time.

    DOLFINx points to one mesh from each time, while FEniCS by default `repeats_mesh`.
    """
    with h5py.File(path.with_suffix(".h5"), "w") as file:

        def item(values):
            name = f"array{len(file)}"
            file[name] = values
            shape = " ".join(map(str, values.shape))
            return f'<DataItem Dimensions="{shape}" Format="HDF">{path.stem}.h5:/{name}</DataItem>'

        def mesh():
            topology = f'<Topology TopologyType="Quadrilateral" NumberOfElements="4">{item(QUADS)}</Topology>'
            return f'{topology}<Geometry GeometryType="XY">{item(NODES[:, :2])}</Geometry>'

        first_mesh = "/Xdmf/Domain/Grid[@GridType='Uniform'][1]/*[self::Topology or self::Geometry]"
        text = "" if repeats_mesh else f'<Grid Name="mesh" GridType="Uniform">{mesh()}</Grid>'
        for name, (centre, frames) in functions.items():
            text += f'<Grid Name="{name}" GridType="Collection" CollectionType="Temporal">'
            for time, values in frames.items():
                where = mesh() if repeats_mesh else f'<xi:include xpointer="xpointer({first_mesh})"/>'
                attribute = f'<Attribute Name="{name}" Center="{centre}">{item(values)}</Attribute>'
                text += f'<Grid GridType="Uniform">{where}<Time Value="{time}"/>{attribute}</Grid>'
            text += "</Grid>"
    path.write_text(f'<Xdmf Version="3.0" xmlns:xi="https://www.w3.org/2001/XInclude"><Domain>{text}</Domain></Xdmf>')
