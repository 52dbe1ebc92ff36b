"""Meshes in the files of VTK and XDMF. Each reader gives pieces, which make snapshots, which make a source."""
