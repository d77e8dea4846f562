"""One image: from pixels to the table of cells, through a method, and back to pixels."""
