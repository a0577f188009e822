"""The figures of the UM-AirComp paper, recomputed. docs/paper.md lists the settings we chose."""
