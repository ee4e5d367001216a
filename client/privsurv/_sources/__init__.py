"""The first stage of reading: converts a file or a frame to named columns and their metadata.

`formats` selects a reader. The text and workbook readers find the `header` and pass the rows below
it to `grid`. `privsurv._cohort` interprets the cells.
"""

from privsurv._sources.formats import read_table
from privsurv._sources.table import ReadRequest, SourceColumn, SourceTable

__all__ = ["ReadRequest", "SourceColumn", "SourceTable", "read_table"]
