"""What votes mean. Everything here works on the table of atoms, never on pixels."""
